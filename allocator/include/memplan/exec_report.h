#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <cstdio>
#include <cstdlib>

// How the processes under `memplan exec` report to it. They share a folder, which holds one file
// that each appends lines to. sitecustomize.py writes there too. None of it is public.

namespace memplan::detail {

inline constexpr const char* exec_report_variable = "MEMPLAN_EXEC_REPORT";
inline constexpr const char* exec_requests_variable = "MEMPLAN_EXEC_REQUESTS";
/// The folder with the sitecustomize.py that starts memplan in Python.
inline constexpr const char* exec_site_variable = "MEMPLAN_EXEC_SITE";
inline constexpr const char* exec_events_file = "/events";

// A line starts with one of these.
inline constexpr char exec_attached = 'A';  ///< The process has a LibTorch that memplan can serve.
inline constexpr char exec_refused = 'R';   ///< The reason follows.
inline constexpr char exec_found_request = 'Q';  ///< One that --request names follows.

/// It needs no C++ runtime, as the preloaded library has none.
inline void report_to_exec(char kind, const char* text = "", const char* detail = "") {
  const char* const folder = std::getenv(exec_report_variable);
  if (folder == nullptr) return;
  std::array<char, PATH_MAX> path{};
  std::snprintf(path.data(), path.size(), "%s%s", folder, exec_events_file);
  const int file = open(path.data(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
  if (file < 0) return;
  dprintf(file, "%c%s%s\n", kind, text, detail);  // One write, so processes do not interleave.
  close(file);
}

}  // namespace memplan::detail
