#include "observe/health.h"

#include <algorithm>

namespace memplan::detail {
namespace {

// Outputs pile up if, window after window, one part in this many of them stays.
constexpr std::uint64_t piling_share = 8;
constexpr std::uint64_t windows_of_piling = 3;

}  // namespace

Health::Progress Health::add(const RunShape& shape, const RunReport& run) {
  const std::lock_guard guard(mutex_);
  if (run.signs) signs_ = *run.signs;
  kernels_.note_kernels_of_a_shape(signs_.kernels);
  kernels_.note_run(shape.identity());
  Window& window = window_of(runs_);
  if (runs_++ % runs_in_window == 0) window = {};
  ++window.runs;
  window.bytes += run.tally.total_bytes();
  window.planned_bytes += run.tally.planned_bytes;
  window.unplanned_bytes += run.tally.unplanned_bytes;
  window.output_bytes += run.tally.output_bytes;

  const std::optional<Symptom> symptom = symptom_of(shape, run, signs_, max_trace_events_);
  if (!symptom) return {runs_};
  Trouble& trouble = window.troubles[static_cast<std::size_t>(symptom->cause)];
  if (trouble.runs++ == 0 && shape.has_dims()) trouble.shape = to_string(shape.shape());
  trouble.bytes += symptom->bytes;
  trouble.need = std::max(trouble.need, symptom->need);
  if (trouble.op.empty()) trouble.op = symptom->op;
  return {runs_, symptom->cause};
}

void Health::note_held(std::uint64_t bytes) {
  const std::lock_guard guard(mutex_);
  const std::uint64_t outputs = window_of(runs_ - 1).output_bytes;
  const bool rises = outputs > 0 && bytes > held_ + outputs / piling_share;
  rising_windows_ = rises && runs_ > runs_in_window ? rising_windows_ + 1 : 0;
  if (rising_windows_ == 0) held_before_rise_ = bytes;
  held_ = bytes;
}

bool Health::note_large_batch(LargeBatch batch) {
  const std::lock_guard guard(mutex_);
  const bool is_new = !large_batch_ || large_batch_->why_not_split != batch.why_not_split;
  large_batch_ = std::move(batch);
  runs_at_large_batch_ = runs_;
  return is_new;
}

void Health::note_stored(const Trace& trace) {
  const std::lock_guard guard(mutex_);
  kernels_.note_kernels_of_a_shape(trace.kernels);
  kernels_.note_stored(trace.kernel_cache);
  // If the trace records nothing about traffic, its shape is taken to be one that will be served.
  if (trace.kernel_cache == 0) kernels_.note_run(RunShape(trace).identity());
}

Health::Summary Health::summary() const {
  const std::lock_guard guard(mutex_);
  Summary summary{.distinct_shapes = kernels_.distinct_shapes()};
  if (rising_windows_ >= windows_of_piling) summary.held_before_piling = held_before_rise_;
  if (runs_ < runs_at_large_batch_ + windows_kept * runs_in_window) {
    summary.large_batch = large_batch_;
  }
  Window& sum = summary.recent;
  for (const Window& window : windows_) {
    sum.runs += window.runs;
    sum.bytes += window.bytes;
    sum.output_bytes += window.output_bytes;
    for (std::size_t cause = 0; cause < cause_count; ++cause) {
      const Trouble& part = window.troubles[cause];
      Trouble& whole = sum.troubles[cause];
      whole.runs += part.runs;
      whole.bytes += part.bytes;
      whole.need = std::max(whole.need, part.need);
      if (whole.op.empty()) whole.op = part.op;
      if (whole.shape.empty()) whole.shape = part.shape;
    }
  }
  return summary;
}

double Health::recent_planned_share() const {
  const std::lock_guard guard(mutex_);
  double planned = 0;
  double all = 0;
  for (const Window& window : windows_) {
    planned += static_cast<double>(window.planned_bytes);
    all += static_cast<double>(window.planned_bytes + window.unplanned_bytes);
  }
  return all > 0 ? planned / all : 0;
}

KernelNeeds::Estimate Health::kernels() const {
  const std::lock_guard guard(mutex_);
  return kernels_.estimate();
}

}  // namespace memplan::detail
