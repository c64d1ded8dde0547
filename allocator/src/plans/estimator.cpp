#include "plans/estimator.h"

#include <algorithm>
#include <bit>

namespace memplan::detail {
namespace {

// Kernels' scratch space grows in steps that small shapes do not show, and data may set a record.
constexpr std::uint64_t margin_share = 25;

// One run cannot show whether sizes depend on data.
constexpr std::uint64_t equal_runs_for_certainty = 2;
// This is more than any warm-up has, so the model is one that cannot be planned or predicted.
constexpr std::uint64_t unforeseen_runs_to_guess = 16;
// It bounds both tables, at about 100 kB.
constexpr std::size_t max_entries = 1024;

std::uint64_t with_margin(std::uint64_t bytes) {
  return bytes + bytes / margin_share;
}

struct Held {
  std::uint64_t bytes;
  bool is_measured;  // Otherwise it is an upper bound.
};

// A hit does not count the bytes that are live, so a replayed run's peak comes from its plan.
Held held_by(const RunReport& run) {
  const Tally& tally = run.tally;
  if (!run.replayed) return {tally.peak_bytes, true};
  const Schedule& schedule = *run.schedule;
  if (tally.deviations == 0 && tally.planned_bytes == schedule.slot_bytes &&
      tally.unplanned_bytes == 0 && tally.output_bytes == schedule.output_bytes) {
    return {schedule.peak_bytes, true};
  }
  if (run.trace) return {peak_bytes_of(*run.trace), false};
  const std::uint64_t in_step =
      schedule.peak_bytes + less(tally.output_bytes, schedule.output_bytes);
  return {std::min(tally.total_bytes(), std::max(tally.peak_bytes, in_step)), false};
}

}  // namespace

Estimate Estimator::estimate(const RunShape& shape) const {
  Lock lock(mutex_);
  if (const auto found = histories_.find(shape.identity()); found != histories_.end()) {
    const History& history = found->second;
    if (history.varies) return {0, with_margin(history.peak.value())};
    const bool is_proven = history.equal_runs >= equal_runs_for_certainty && shape.has_dims() &&
                           shape.unread_values == 0;
    const std::uint64_t certain = is_proven ? history.least_measured.value_or(0) : 0;
    return {certain, std::max(certain, history.peak.value())};
  }
  const auto family = excess_.find(shape.family());
  const std::uint64_t excess = family != excess_.end() ? family->second.value() : 0;
  std::optional<std::uint64_t> guess;
  if (unforeseen_runs_ >= unforeseen_runs_to_guess) {
    const auto similar =
        std::find_if(by_size_.begin() + std::bit_width(shape.digest.elements), by_size_.end(),
                     [](const RecentPeak& peak) { return peak.value() > 0; });
    if (similar != by_size_.end()) guess = with_margin(similar->value());
  }
  lock.unlock();

  if (const auto traced = table_.traced_for(shape)) {
    const std::uint64_t worst = traced->plan.trace.worst_bytes;
    return {0, worst != 0 ? with_margin(worst) : traced->peak_bytes};
  }
  if (const auto peak = derived_.peak_bytes(shape)) return {0, with_margin(*peak + excess)};
  return {0, guess};
}

Estimator::History& Estimator::history_of(const RunShape& shape) {
  if (histories_.size() >= max_entries) {
    std::erase_if(histories_, [&](const auto& entry) {
      return entry.second.last_used + max_entries / 2 < clock_;
    });
  }
  History& history = histories_[shape.identity()];
  history.last_used = ++clock_;
  return history;
}

void Estimator::note_excess(const RunShape& shape, std::uint64_t bytes) {
  if (bytes == 0 && !excess_.contains(shape.family())) return;
  if (excess_.size() >= max_entries) excess_.clear();
  excess_[shape.family()].note(bytes);
}

void Estimator::learn(const RunShape& shape, const RunReport& run) {
  if (!run.completed) return learn_from_failure(shape, run.tally.peak_bytes);
  const Held held = held_by(run);
  // A provisional plan's errors say nothing of the family, which learns from the run's trace.
  const bool had_settled_plan = run.schedule && run.basis == Basis::settled;
  const bool was_unforeseen = !had_settled_plan && !estimate(shape).likely_bytes;

  const std::lock_guard guard(mutex_);
  unforeseen_runs_ += was_unforeseen ? 1 : 0;
  by_size_[std::bit_width(shape.digest.elements)].note(std::max<std::uint64_t>(held.bytes, 1));
  if (had_settled_plan) note_excess(shape, less(held.bytes, run.schedule->peak_bytes));

  History& history = history_of(shape);
  const bool follows_unusual_run = completed_runs_++ <= FirstTraces::unusual_runs;
  const std::uint64_t total = run.tally.total_bytes();
  if (std::exchange(history.total_bytes, total) != total && history.equal_runs > 0) {
    history.equal_runs = 0;
    history.varies |= !follows_unusual_run;
    if (!history.varies) history.peak = {};
  }
  ++history.equal_runs;
  if (held.is_measured) {
    history.least_measured = std::min(history.least_measured.value_or(held.bytes), held.bytes);
  }
  history.peak.note(held.bytes);
}

// A run that failed shows only a part of what it would have held, so it can only raise the figure.
void Estimator::learn_from_failure(const RunShape& shape, std::uint64_t held_bytes) {
  if (held_bytes <= estimate(shape).likely_bytes.value_or(UINT64_MAX)) return;
  const std::lock_guard guard(mutex_);
  History& history = history_of(shape);
  history.varies = true;
  history.peak.note(held_bytes);
}

std::optional<std::uint64_t> Estimator::worst_if_varying(const RunShape& shape) const {
  const std::lock_guard guard(mutex_);
  const auto found = histories_.find(shape.identity());
  if (found == histories_.end() || !found->second.varies) return {};
  return found->second.peak.value();
}

void Estimator::note_stored(const Schedule& schedule) {
  const Trace& trace = schedule.plan.trace;
  if (trace.worst_bytes == 0) return;
  const RunShape shape(trace);
  const std::lock_guard guard(mutex_);
  note_excess(shape, less(trace.worst_bytes, schedule.peak_bytes));
  History& history = history_of(shape);
  history.varies = true;
  history.peak.note(trace.worst_bytes);
}

}  // namespace memplan::detail
