#pragma once

#include <unistd.h>

#include <chrono>
#include <iostream>
#include <string>

namespace memplan::cli {

/// Tells on standard error what a long command is doing. A terminal gets one line, which is
/// rewritten and finally erased. A pipe or a file gets a line for each stage, and one now and then.
class Progress {
 public:
  ~Progress() { erase(); }

  void start_stage(const std::string& text) {
    erase();
    std::cerr << "memplan: " << text << (is_terminal_ ? "" : "\n") << std::flush;
    shown_at_ = std::chrono::steady_clock::now();
  }

  void update(const std::string& text) {
    constexpr std::chrono::seconds between_lines{5};
    if (is_terminal_ || std::chrono::steady_clock::now() > shown_at_ + between_lines) {
      start_stage(text);
    }
  }

  /// Makes room for other text.
  void erase() const {
    if (is_terminal_) std::cerr << "\r\033[K" << std::flush;
  }

 private:
  const bool is_terminal_ = isatty(STDERR_FILENO) != 0;
  std::chrono::steady_clock::time_point shown_at_ = std::chrono::steady_clock::now();
};

}  // namespace memplan::cli
