#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>
#include <string>

// How the processes under `memplan exec` report to it: each appends lines to one file.

namespace memplan::detail {

inline constexpr const char* exec_report_variable = "MEMPLAN_EXEC_REPORT";

// A line starts with one of these.
inline constexpr char exec_attached = 'A';  ///< The process has a LibTorch that memplan can serve.
inline constexpr char exec_refused = 'R';   ///< The reason follows.
inline constexpr char exec_finished = 'F';  ///< The process that attached is exiting.
inline constexpr char exec_model = 'M';     ///< JSON follows: a model's name and statistics.

inline void report_to_exec(char kind, const std::string& text = {}) {
  const char* const path = std::getenv(exec_report_variable);
  const int file = path != nullptr ? open(path, O_WRONLY | O_APPEND | O_CLOEXEC) : -1;
  if (file < 0) return;
  const std::string line = kind + text + '\n';  // One write, so processes do not interleave.
  [[maybe_unused]] const auto written = write(file, line.data(), line.size());
  close(file);
}

}  // namespace memplan::detail
