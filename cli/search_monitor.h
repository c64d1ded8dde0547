#pragma once

#include <atomic>
#include <csignal>
#include <cstdint>
#include <span>
#include <stop_token>
#include <thread>

#include "memplan/buffer.h"

namespace memplan::cli {

/// While it lives, Ctrl-C and SIGTERM request a stop instead of ending the process.
class Interruption {
 public:
  Interruption();
  ~Interruption();
  Interruption(const Interruption&) = delete;
  Interruption& operator=(const Interruption&) = delete;

  std::stop_token token() const;
  /// The signal that arrived, or 0.
  int signal() const;

 private:
  struct sigaction earlier_interrupt_{}, earlier_terminate_{};
};

/// While it lives, keeps one line of progress on standard error, if that is a terminal.
class ProgressLine {
 public:
  explicit ProgressLine(std::span<const Buffer> buffers);

  void set_peak(std::uint64_t peak) { peak_ = peak; }

 private:
  void show(const std::stop_token& done, std::span<const Buffer> buffers) const;

  std::atomic<std::uint64_t> peak_ = 0;
  std::jthread thread_;
};

}  // namespace memplan::cli
