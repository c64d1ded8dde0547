#include "plans/shape_class.h"

#include <algorithm>

namespace memplan::detail {
namespace {

// A few failed requests delay nothing, but a model that always fails is rarely traced.
constexpr std::uint32_t tolerated_failed_traces = 16;

// Fewer runs in a row may be chance.
constexpr std::uint32_t lasting_runs = 3;
// Time for several new plans to be tried.
constexpr std::uint32_t poor_runs_to_give_up = 16;
// Long, because the large request that the plan was made for may well come again.
constexpr std::uint32_t small_runs_to_shrink = 64;
// A run is small if it asks for less than one part in this many of the slots' bytes.
constexpr std::uint64_t small_run_share = 4;
// One run that leaves more than one in this many bytes unplanned is reason enough to trace.
constexpr std::uint64_t tolerated_unplanned_share = 50;

// Each escape doubles how long a buffer stays apart, so a rare one stops costing new plans.
constexpr std::uint32_t max_patience_doublings = 12;

void count_if(bool condition, std::uint32_t& runs) {
  runs = condition ? runs + 1 : 0;
}

// Less than half of the run's bytes found their own slot.
bool fits_poorly(const Tally& tally) {
  return tally.planned_bytes - tally.borrowed_bytes < tally.stray_bytes() + tally.borrowed_bytes;
}

}  // namespace

// Every transition. docs/design.md draws them.
ShapeClass::State ShapeClass::state_after(Change change) const {
  // What runs show matters only while a plan serves and no new one is certain to come.
  const bool listens = state_ != State::planning && state_ != State::escaping;
  switch (change) {
    case Change::planning_began:
      return State::planning;
    case Change::planning_failed:
      if (state_ != State::planning) return state_;
      return schedule_ ? State::outgrown : State::unplanned;
    case Change::plan_made:
      return State::serving;
    case Change::plan_loaded:
      return State::on_trial;
    case Change::plan_given_up:
      if (state_ == State::planning) return state_;
      return state_ == State::on_trial ? State::unplanned : State::unsettled;
    case Change::trial_passed:
    case Change::runs_matched:
      return listens ? State::serving : state_;
    case Change::runs_departed:
      return listens ? State::outgrown : state_;
    case Change::slice_escaped:
      return listens ? State::escaping : state_;
    case Change::runs_stayed_small:
      return listens ? State::oversized : state_;
    case Change::apart_was_freed:
      return listens ? State::cautious : state_;
  }
  return state_;
}

bool ShapeClass::wants_trace() const {
  return state_ != State::planning && state_ != State::on_trial && state_ != State::serving;
}

bool ShapeClass::should_trace() {
  return tracing_.is_due() && wants_trace();
}

bool ShapeClass::would_gain_from(const RunReport& run) const {
  return wants_trace() && (state_ != State::outgrown || !run.replayed || run.tally.departed());
}

void ShapeClass::note_replay(const Tally& tally) {
  const std::uint64_t bytes = tally.planned_bytes + tally.unplanned_bytes;
  const std::uint64_t tolerated = bytes / tolerated_unplanned_share;
  count_if(!tally.departed(), streaks_.clean);
  count_if(tally.departed(), streaks_.departing);
  count_if(tally.planned_bytes < tally.stray_bytes(), streaks_.poor);
  count_if(schedule_->visits.empty() && bytes < schedule_->slot_bytes / small_run_share,
           streaks_.small);
  count_if(tally.apart_bytes > tolerated, streaks_.freeing_apart);

  const std::uint32_t patience = lasting_runs << std::min(times_escaping_, max_patience_doublings);
  if (tally.count_of(Deviation::escaped) > 0) {
    apply(Change::slice_escaped);
  } else if (streaks_.small >= small_runs_to_shrink) {
    apply(Change::runs_stayed_small);
  } else if (streaks_.freeing_apart >= patience) {
    apply(Change::apart_was_freed);
  } else if (streaks_.departing >= lasting_runs || tally.stray_bytes() > tolerated) {
    apply(Change::runs_departed);
  } else if (streaks_.clean >= lasting_runs) {
    apply(Change::runs_matched);
  }
  tracing_.note_run(!tally.departed());
}

ShapeClass::Verdict ShapeClass::observe(const RunReport& run, std::uint64_t pool_budget) {
  count_if(!run.replayed, streaks_.without_arena);
  if (!run.replayed && schedule_->arena_bytes <= pool_budget &&
      streaks_.without_arena < poor_runs_to_give_up) {
    return Verdict::kept;
  }
  if (state_ == State::on_trial) {
    if (run.replayed && fits_poorly(run.tally)) return give_up(Verdict::foreign);
    apply(Change::trial_passed);
  }
  if (!run.replayed) return give_up(Verdict::too_large);
  note_replay(run.tally);
  return streaks_.poor < poor_runs_to_give_up ? Verdict::kept : give_up(Verdict::useless);
}

ShapeClass::Verdict ShapeClass::give_up(Verdict why) {
  if (why != Verdict::foreign) tracing_.back_off();
  apply(Change::plan_given_up);
  schedule_.reset();
  streaks_ = {};
  return why;
}

void ShapeClass::note_lost_trace(bool request_failed) {
  if (!request_failed || ++failed_traces_ > tolerated_failed_traces) tracing_.back_off();
}

void ShapeClass::begin_planning() {
  if (state_ == State::escaping) ++times_escaping_;
  apply(Change::planning_began);
  tracing_.back_off();
}

void ShapeClass::adopt(std::shared_ptr<const Schedule> schedule, bool from_outside) {
  schedule_ = std::move(schedule);
  worst_case.note_plan(*schedule_);
  apply(from_outside ? Change::plan_loaded : Change::plan_made);
  // Poor runs go on counting, so that a class that no plan suits is given up.
  streaks_ = {.clean = streaks_.clean, .poor = streaks_.poor};
  failed_traces_ = 0;
}

}  // namespace memplan::detail
