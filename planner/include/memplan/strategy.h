#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <vector>

#include "memplan/buffer.h"
#include "memplan/export.h"

namespace memplan {

/// What a strategy is given. Only the buffers matter to a simple one.
struct Problem {
  std::span<const Buffer> buffers;      ///< Already validated.
  std::uint64_t bound = 0;              ///< No plan has a lower peak.
  std::span<const std::uint64_t> best;  ///< The best plan so far; empty if there is none.
  /// Any plan with at most this peak will do. Without it, lower is better.
  std::optional<std::uint64_t> capacity;
  /// When to give up: after about this many inner-loop steps, at this time, or on request.
  std::optional<std::uint64_t> work_limit;
  std::optional<std::chrono::steady_clock::time_point> deadline;
  std::stop_token stop;
  /// Tells the user the peak of a plan found along the way. Always callable.
  std::function<void(std::uint64_t peak)> report_peak = [](std::uint64_t) {};
};

struct Solution {
  std::optional<Offsets> offsets;  ///< Absent if the strategy gave up.
  std::uint64_t proven_bound = 0;  ///< The strategy has proved that no plan has a lower peak.
};

class MEMPLAN_API Strategy {
 public:
  virtual ~Strategy() = default;

  /// May run on several threads at once. The caller verifies the offsets.
  virtual Solution solve(const Problem& problem) const = 0;
};

/// Makes a strategy selectable by name and adds it to the suite, for the life of the process.
/// Throws Error if the name is taken.
MEMPLAN_API void register_strategy(std::string name, std::unique_ptr<const Strategy> strategy);

/// All strategies that can be chosen. "suite" itself is not among them.
MEMPLAN_API std::vector<std::string> strategy_names();

}  // namespace memplan
