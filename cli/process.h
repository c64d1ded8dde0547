#pragma once

#include <sys/types.h>

#include <functional>
#include <map>
#include <string>
#include <vector>

namespace memplan::cli {

using Variables = std::map<std::string, std::string>;

inline constexpr int exit_not_executable = 126;
inline constexpr int exit_not_found = 127;
inline constexpr int exit_signal_base = 128;

/// Starts a program, which dies with the command. `prepare` runs in the child first. If the program
/// cannot be run, the child says why and exits as a shell would. Throws Error if there is no child.
pid_t start_process(std::vector<std::string> command, const Variables& variables,
                    const std::function<void()>& prepare);

/// Text that a shell reads back as this one word.
std::string quoted_for_shell(const std::string& word);

/// Such as "exit status 3", from what wait() gave.
std::string how_it_ended(int status);

/// A file in memory, for what a child prints.
class Capture {
 public:
  Capture();
  Capture(const Capture&) = delete;
  Capture& operator=(const Capture&) = delete;
  ~Capture();

  int descriptor() const { return file_; }
  std::string text() const;

 private:
  const int file_;
};

/// A new folder, which is removed with all that it holds when this is destroyed.
class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  const std::string& path() const { return path_; }

 private:
  std::string path_;
};

/// A variable's value in this process, or nothing.
std::string inherited(const char* variable);

}  // namespace memplan::cli
