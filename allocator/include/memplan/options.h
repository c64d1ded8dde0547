#pragma once

#include <cstdint>
#include <string>

namespace memplan {

/// The variable MEMPLAN_<FIELD>, when set, overrides a field. A bad value is an Error.
struct Options {
  /// When false, runs do nothing and no allocator is installed.
  bool enabled = true;
  /// "suite", or one of strategy_names().
  std::string strategy = "suite";
  /// The most shape classes kept. The least recently used one makes room.
  std::uint64_t max_plans = 64;
  /// A longer run is not planned.
  std::uint64_t max_trace_events = 200'000;
  /// The pool, which all models share, does not pass this many bytes for this model.
  std::uint64_t pool_budget = UINT64_MAX;
  /// Free pool memory returns to the system within this time. The shortest among models counts.
  double idle_seconds = 10;
  /// Fills freed slices with NaNs, in the whole process, to expose stale pointers.
  bool fill_freed = false;
  /// "info" tells of each plan adopted or abandoned. The others are "warn" and "off".
  std::string log_level = "warn";
};

}  // namespace memplan
