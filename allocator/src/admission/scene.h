#pragma once

#include <string>
#include <vector>

#include "memplan/explanation.h"

namespace memplan::detail {

/// What the gate sees at one moment. Without a limit, its figures are zero.
struct Scene {
  std::string service;  ///< The same for the workers that share a limit. Otherwise it is empty.
  std::uint64_t workers = 0;
  double share = 0;  ///< Of the container, if the limit is one.
  std::uint64_t limit_bytes = 0;
  std::uint64_t counted_bytes = 0;  ///< Against the limit, by the kernel's figures.
  std::uint64_t room_bytes = 0;     ///< What one request could have.
  std::uint64_t held_bytes = 0;     ///< By this process's open requests.
  std::uint64_t kept_bytes = 0;     ///< By its large tensors outside requests.
  std::uint64_t spilled_bytes = 0;
  std::uint64_t spill_peak_bytes = 0;
  std::uint64_t spill_limit = 0;
  std::uint64_t excess_bytes = 0;  ///< By which the limit was lately passed.
  double stalled_seconds = 0;      ///< For this long requests have waited, and none has moved.
  std::uint64_t waiting = 0;
  std::vector<RequestSummary> present;   ///< The oldest of those that are open or waiting.
  std::vector<RequestSummary> requests;  ///< As RequestLog::all().
};

}  // namespace memplan::detail
