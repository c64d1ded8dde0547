#include "plans/trace_policy.h"

#include <algorithm>

namespace memplan::detail {
namespace {

// A run outgrows its plan if more than one in this many of its bytes found no slot.
constexpr std::uint64_t tolerated_stray_share = 200;
// A plan is too cautious if the run freed more than one in this many of its bytes apart.
constexpr std::uint64_t tolerated_apart_share = 50;

// A traced plan may serve runs of several sizes, but a derived one was made for this very shape.
constexpr double least_use_of_traced_plan = 0.25;
constexpr double least_use_of_derived_plan = 0.875;

// This many fitting runs end a doubt. A family's runs differ in shape, so its misfits come in ones
// and twos among runs that fit.
constexpr std::uint32_t runs_to_trust_traced_plan = 3;
constexpr std::uint32_t runs_to_trust_derived_plans = 24;

constexpr std::uint32_t max_patience = 1 << 14;

// A derived plan takes its events from other shapes, so only its sizes are held against it.
bool shows(Misfit misfit, const RunReport& run) {
  const Tally& tally = run.tally;
  const Schedule& schedule = *run.schedule;
  const std::uint64_t bytes = tally.planned_bytes + tally.stray_bytes();
  switch (misfit) {
    case Misfit::departing:
      return !schedule.is_derived && tally.departed();
    case Misfit::outgrown:
      return tally.stray_bytes() > bytes / tolerated_stray_share;
    case Misfit::cautious:
      return !schedule.is_derived && tally.apart_bytes > bytes / tolerated_apart_share;
    case Misfit::oversized:
      return !schedule.may_skip_slots() &&
             static_cast<double>(bytes) <
                 static_cast<double>(schedule.slot_bytes) *
                     (schedule.is_derived ? least_use_of_derived_plan : least_use_of_traced_plan);
    case Misfit::escaping:
      return !schedule.is_derived && tally.count_of(Deviation::escaped) > 0;
  }
  return false;
}

}  // namespace

std::string_view in_words(Misfit misfit) {
  switch (misfit) {
    case Misfit::escaping:
      return "a run kept a tensor that had a slot";
    case Misfit::oversized:
      return "runs used little of the earlier one";
    case Misfit::cautious:
      return "runs freed what the earlier one placed apart";
    default:
      return "runs deviated from the earlier one";
  }
}

bool TracePolicy::judge(const RunReport& run) {
  const bool is_derived = run.schedule->is_derived;
  // An escape may be rare, so it stays a reason until there is a plan that allows for it.
  const bool has_escaped = doubt_ == Misfit::escaping;
  bool fits = !shows(Misfit::departing, run);
  for (Watch& watch : watches_) {
    watch.runs = shows(watch.misfit, run) ? watch.runs + 1 : 0;
    if (watch.runs < (is_derived ? 1 : watch.patience)) continue;
    fits = false;
    if (!has_escaped) doubt_ = watch.misfit;
  }
  backoff_.note_run(fits);
  fitting_runs_ = fits ? fitting_runs_ + 1 : 0;
  if (has_escaped) return true;
  if (fitting_runs_ >= (is_derived ? runs_to_trust_derived_plans : runs_to_trust_traced_plan)) {
    doubt_.reset();
  }
  return doubt_ && !fits;
}

void TracePolicy::start_afresh() {
  for (Watch& watch : watches_) {
    watch.runs = 0;
    // These two undo what an earlier run called for. If such runs keep coming, however rarely, the
    // patience soon outlasts the gaps between them, and they stop costing new plans.
    if (watch.misfit == doubt_ && (doubt_ == Misfit::cautious || doubt_ == Misfit::oversized)) {
      watch.patience = std::min(2 * watch.patience, max_patience);
    }
  }
  doubt_.reset();
}

}  // namespace memplan::detail
