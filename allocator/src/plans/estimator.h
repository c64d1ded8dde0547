#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <unordered_map>

#include "base/fork_safe_mutex.h"
#include "plans/derived_plans.h"
#include "plans/plan_table.h"
#include "plans/recent_peak.h"

namespace memplan::detail {

/// The most tensor bytes that a run will hold at once, with its outputs and without its inputs. A
/// run that replays a plan leases the plan's arena instead, which may be larger.
struct Estimate {
  /// What every completed run of this very shape held. It is zero unless the inputs are tensors
  /// with no unread values beside them, and at least two such runs agreed and none differed.
  std::uint64_t certain_bytes = 0;
  /// An upper estimate, which is never below certain_bytes. Empty if there is no basis for one.
  std::optional<std::uint64_t> likely_bytes;
};

/// Estimates one model's runs. It answers from the first of these that knows the shape: the runs of
/// that shape, the plan traced for it, its family's size functions, and the runs with about as many
/// elements. A figure that is not exact gets one margin. Thread-safe.
class Estimator {
 public:
  Estimator(const PlanTable& table, const DerivedPlans& derived)
      : table_(table), derived_(derived) {}

  Estimate estimate(const RunShape& shape) const;
  void learn(const RunShape& shape, const RunReport& run);

  /// The two sides of Trace::worst_bytes, which carries a varying shape's peak through a file.
  std::optional<std::uint64_t> worst_if_varying(const RunShape& shape) const;
  void note_stored(const Schedule& schedule);

 private:
  /// What the runs of one shape held.
  struct History {
    RecentPeak peak;
    std::optional<std::uint64_t> least_measured;
    std::uint64_t total_bytes = 0;  ///< All that the latest run allocated.
    std::uint64_t equal_runs = 0;   ///< With that total.
    bool varies = false;
    std::uint64_t last_used = 0;
  };

  History& history_of(const RunShape& shape);
  void learn_from_failure(const RunShape& shape, std::uint64_t held_bytes);
  void note_excess(const RunShape& shape, std::uint64_t bytes);

  const PlanTable& table_;
  const DerivedPlans& derived_;

  mutable ForkSafeMutex mutex_;                           // Guards all that follows.
  std::unordered_map<std::uint64_t, History> histories_;  // By RunShape::identity().
  std::unordered_map<std::uint64_t, RecentPeak> excess_;  // By family: bytes held beyond the plan.
  std::array<RecentPeak, 65> by_size_;                    // By the bit width of the element count.
  std::uint64_t clock_ = 0;
  std::uint64_t completed_runs_ = 0;
  std::uint64_t unforeseen_runs_ = 0;
};

}  // namespace memplan::detail
