#include "plans/shape_class.h"

#include <utility>

namespace memplan::detail {
namespace {

// A few failed runs delay nothing, but a model that always fails is rarely traced.
constexpr std::uint32_t tolerated_failed_traces = 16;
// This leaves time for several new plans to be tried.
constexpr std::uint32_t useless_runs_to_give_up = 16;

}  // namespace

Choice ShapeClass::choose() const {
  return {schedule_, !is_planning_ && policy_.wants_trace(schedule_ != nullptr),
          schedule_ || defies_plans_ ? Basis::settled : Basis::provisional};
}

ShapeClass::Verdict ShapeClass::verdict_on(const RunReport& run, std::uint64_t pool_budget) {
  const Tally& tally = run.tally;
  const bool was_useless = !run.replayed || tally.planned_bytes < tally.stray_bytes();
  useless_runs_ = was_useless ? useless_runs_ + 1 : 0;
  const bool has_lasted = useless_runs_ >= useless_runs_to_give_up;
  if (!run.replayed) {
    return has_lasted || schedule_->arena_bytes > pool_budget ? Verdict::too_large : Verdict::kept;
  }
  const std::uint64_t in_own_slot = tally.planned_bytes - tally.borrowed_bytes;
  if (std::exchange(is_on_trial_, false) &&
      in_own_slot < tally.stray_bytes() + tally.borrowed_bytes) {
    return Verdict::foreign;
  }
  return has_lasted ? Verdict::useless : Verdict::kept;
}

ShapeClass::Outcome ShapeClass::learn(const RunReport& run, std::uint64_t pool_budget) {
  const bool had_plan = run.completed && schedule_ && run.schedule == schedule_;
  bool would_help = policy_.doubt().has_value();
  if (had_plan && run.replayed) {
    would_help = policy_.judge(run);
  } else {
    policy_.count_run();
  }
  const Verdict verdict = had_plan ? verdict_on(run, pool_budget) : Verdict::kept;
  if (verdict != Verdict::kept) {
    defies_plans_ = verdict != Verdict::foreign;
    if (defies_plans_) policy_.back_off();
    policy_.start_afresh();
    schedule_.reset();
    useless_runs_ = 0;
  }
  return {verdict, !is_planning_ && (would_help || !schedule_)};
}

void ShapeClass::note_lost_trace(const RunReport& run) {
  if (run.completed || ++failed_traces_ > tolerated_failed_traces) policy_.back_off();
}

Misfit ShapeClass::begin_planning() {
  is_planning_ = true;
  policy_.back_off();
  return policy_.doubt().value_or(Misfit::departing);
}

void ShapeClass::adopt(std::shared_ptr<const Schedule> schedule, bool from_outside) {
  schedule_ = std::move(schedule);
  policy_.start_afresh();
  is_planning_ = false;
  is_on_trial_ = from_outside;
  failed_traces_ = 0;
}

}  // namespace memplan::detail
