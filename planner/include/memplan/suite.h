#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <vector>

#include "memplan/buffer.h"
#include "memplan/export.h"

namespace memplan {

/// With neither a capacity nor a time limit, effort is counted in work, so that one input always
/// gives one plan.
struct PlanOptions {
  std::string strategy = "suite";  ///< "suite", or one of strategy_names().
  /// Search until a plan fits in this many bytes, or until none can.
  std::optional<std::uint64_t> capacity;
  std::optional<std::chrono::duration<double>> time_limit;
  std::stop_token stop;  ///< On request, the best plan so far is returned.
  bool run_all = false;  ///< Run every strategy even after the goal is met, to compare them.
  /// Called on the planning thread with each peak that is lower than all before it.
  std::function<void(std::uint64_t peak)> on_progress;
};

struct StrategyReport {
  enum class Status : std::uint8_t {
    planned,
    skipped,   ///< The goal was met, or the effort spent, before its turn.
    gave_up,   ///< It ran out of work or time, or was stopped.
    rejected,  ///< It threw, or its plan failed verification.
  };

  std::string name;
  std::uint64_t peak = 0;  ///< Meaningful only if it planned.
  double seconds = 0;
  Status status = Status::skipped;
  std::string error;  ///< Why it was rejected.
};

/// A capacity was met if peak <= capacity, and is impossible if proven_bound > capacity.
/// Otherwise the search ended undecided.
struct PlanResult {
  Offsets offsets;
  std::uint64_t peak = 0;
  std::uint64_t bound = 0;  ///< lower_bound_of(buffers).
  bool proven_optimal = false;
  std::vector<StrategyReport> reports;
  std::uint64_t proven_bound = 0;  ///< The bound, or a higher one that the search proved.
};

/// Always returns a verified plan, even if stopped or over capacity. Starts no thread and takes
/// no lock. Throws Error for bad buffers or options, or if the one chosen strategy is rejected.
MEMPLAN_API PlanResult plan_buffers(std::span<const Buffer> buffers,
                                    const PlanOptions& options = {});

}  // namespace memplan
