#pragma once

#include <compare>
#include <cstdint>
#include <memory>

#include "core/schedule.h"
#include "core/tally.h"

namespace memplan::detail {

/// Requests with equal keys share a plan. Their element counts lie within a factor of 1.42.
struct ClassKey {
  std::uint64_t structure = 0;
  std::uint64_t unit_dims = 0;
  int size_step = 0;
  int threads = 0;

  static ClassKey of(const InputShape& shape, int threads);
  std::uint64_t least_elements() const;
  auto operator<=>(const ClassKey&) const = default;
};

/// One class's plan, and the decision when to trace it again. Guarded by its cache's lock.
class ShapeClass {
 public:
  enum class Need : std::uint8_t { nothing, first_plan, better_plan, smaller_plan };

  std::shared_ptr<const Schedule> schedule;
  std::uint64_t last_used = 0;
  bool planning = false;
  bool unconfirmed = false;  ///< The plan came from outside, and no run has followed it yet.

  /// Counts a run that is opening, and says whether it should be traced.
  bool should_trace();

  /// True once plans were given up: its runs then replay no other class's plan either.
  bool is_unsettled() const { return unsettled_; }
  Need need() const { return need_; }

  /// Learns from a run that replayed `schedule`. False if the plan should be given up.
  bool observe(const Tally& tally);

  /// Spaces out the next trace, twice as far as the last.
  void back_off();
  /// A few failed requests delay nothing, but a model that always fails is rarely traced.
  void note_failed_trace();
  void adopt(std::shared_ptr<const Schedule> adopted);
  void give_up();

 private:
  Need need_ = Need::first_plan;
  bool unsettled_ = false;
  std::uint32_t runs_until_trace_ = 0;
  std::uint32_t backoff_ = 1;
  std::uint32_t failed_traces_ = 0;
  // Each counts runs in a row.
  std::uint32_t clean_runs_ = 0;
  std::uint32_t deviating_runs_ = 0;
  std::uint32_t poor_runs_ = 0;
  std::uint32_t small_runs_ = 0;
};

/// True if less than half of the run's bytes found their own slot.
bool fits_poorly(const Tally& tally);

}  // namespace memplan::detail
