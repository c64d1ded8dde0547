#pragma once

#include <cstdint>
#include <memory>

#include "base/backoff.h"
#include "plans/worst_case.h"
#include "replay/run_report.h"

namespace memplan::detail {

/// One class's plan, and the decision when to trace it again. Guarded by its table's lock.
class ShapeClass {
 public:
  enum class State : std::uint8_t {
    unplanned,  ///< It has no plan, and may use another class's.
    unsettled,  ///< Its plan was given up, so another class's would do no better.
    planning,   ///< A trace is with the builder. Any earlier plan still serves.
    on_trial,   ///< Its plan came from outside, and no run has followed it yet.
    serving,
    outgrown,   ///< Runs keep departing from its plan.
    escaping,   ///< A run kept a tensor that has a slot.
    oversized,  ///< Runs keep using little of its plan.
    cautious,   ///< Runs keep freeing what its plan places apart.
  };

  /// Why a plan was given up.
  enum class Verdict : std::uint8_t { kept, foreign, useless, too_large };

  State state() const { return state_; }
  const std::shared_ptr<const Schedule>& schedule() const { return schedule_; }

  /// Counts a run that is opening, and says whether it should be traced.
  bool should_trace();
  /// Whether a run's trace would give a better plan.
  bool would_gain_from(const RunReport& run) const;

  /// Learns from a completed run that was given schedule().
  Verdict observe(const RunReport& run, std::uint64_t pool_budget);
  /// Learns from a traced run that gave no whole trace.
  void note_lost_trace(bool request_failed);

  void begin_planning();
  void fail_planning() { apply(Change::planning_failed); }
  void adopt(std::shared_ptr<const Schedule> schedule, bool from_outside);

  std::uint64_t last_used = 0;
  WorstCase worst_case;

 private:
  enum class Change : std::uint8_t {
    planning_began,
    planning_failed,
    plan_made,
    plan_loaded,
    plan_given_up,
    trial_passed,
    runs_matched,
    runs_departed,
    slice_escaped,
    runs_stayed_small,
    apart_was_freed,
  };

  /// Each counts runs in a row.
  struct Streaks {
    std::uint32_t clean = 0;
    std::uint32_t departing = 0;
    std::uint32_t poor = 0;
    std::uint32_t without_arena = 0;
    std::uint32_t small = 0;
    std::uint32_t freeing_apart = 0;
  };

  State state_after(Change change) const;
  void apply(Change change) { state_ = state_after(change); }
  bool wants_trace() const;
  void note_replay(const Tally& tally);
  Verdict give_up(Verdict why);

  State state_ = State::unplanned;
  std::shared_ptr<const Schedule> schedule_;
  Streaks streaks_;
  Backoff tracing_;
  std::uint32_t failed_traces_ = 0;
  std::uint32_t times_escaping_ = 0;
};

}  // namespace memplan::detail
