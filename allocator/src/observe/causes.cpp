#include "observe/causes.h"

#include <algorithm>
#include <array>

namespace memplan::detail {
namespace {

// A misfit below one part in this many of a run's bytes is not worth looking into.
constexpr std::uint64_t negligible_share = 50;

bool sizes_by_values(std::string_view op) {
  constexpr std::array<std::string_view, 9> names = {
      "::nonzero",  "::argwhere",          "::masked_select", "unique", "nms",
      "::bincount", "::repeat_interleave", "::where",         "::index"};
  return op != "aten::nonzero_static" && !op.starts_with("aten::index_") &&
         std::ranges::any_of(names, [&](auto name) { return op.find(name) != op.npos; });
}

// A plan for loops, branches or a band of sizes leaves slots unused on purpose, so none count.
std::uint64_t unused_slot_bytes(const RunShape& shape, const RunReport& run) {
  if (!run.replayed || run.schedule->may_skip_slots()) return 0;
  if (!run.schedule->is_derived && run.schedule->plan.trace.shape.sizes != shape.digest.sizes) {
    return 0;
  }
  return less(run.schedule->slot_bytes, run.tally.planned_bytes + run.tally.stray_bytes());
}

// It blames the first operator that deviated. A run that only needs less than its slots deviates
// nowhere, and then it looks for an operator whose result's size is known to depend on values.
Symptom why_sizes_vary(const RunShape& shape, const RunReport& run, std::uint64_t bytes) {
  const bool sees_all = shape.has_dims() && shape.unread_values == 0;
  const Trace* const trace = run.replayed ? &run.schedule->plan.trace
                             : run.trace  ? &*run.trace
                                          : nullptr;
  std::string_view op;
  if (run.replayed && !run.tally.by_origin().empty()) {
    op = trace->origins[run.tally.by_origin()[0].origin].op;
  } else if (trace != nullptr) {
    const auto found = std::ranges::find_if(trace->origins, sizes_by_values, &Origin::op);
    if (found != trace->origins.end()) op = found->op;
  }
  return {sees_all || sizes_by_values(op) ? Cause::data_dependent : Cause::hidden_shapes, bytes, 0,
          op};
}

std::optional<Symptom> symptom_of_plan(const RunShape& shape, const RunReport& run,
                                       std::uint64_t max_trace_events) {
  const Tally& tally = run.tally;
  const std::uint64_t stray = tally.stray_bytes();
  if (tally.count_of(Deviation::over_budget) > 0) {
    const std::uint64_t arena = run.schedule ? run.schedule->arena_bytes + tally.output_bytes : 0;
    return Symptom{Cause::pool_budget, stray, std::max(tally.peak_bytes, arena)};
  }
  if (tally.count_of(Deviation::arena_refused) > 0) return Symptom{Cause::arena_refused, stray};
  const std::uint64_t events = 2 * tally.unplanned_allocations;
  if (!run.replayed && (events > max_trace_events || (run.traced && !run.trace))) {
    return Symptom{Cause::long_run, stray, events};
  }
  if (run.basis == Basis::provisional) return {};
  const std::uint64_t misfit = stray + unused_slot_bytes(shape, run);
  if (misfit <= tally.total_bytes() / negligible_share) return {};
  if (run.basis == Basis::crowded_out) return Symptom{Cause::shape_classes, misfit};
  return why_sizes_vary(shape, run, misfit);
}

}  // namespace

std::optional<Symptom> symptom_of(const RunShape& shape, const RunReport& run,
                                  const OperatorSigns& signs, std::uint64_t max_trace_events) {
  std::optional<Symptom> worst = symptom_of_plan(shape, run, max_trace_events);
  const auto consider = [&](bool holds, Cause cause, std::uint64_t bytes) {
    if (holds && bytes > (worst ? worst->bytes : 0)) worst = Symptom{cause, bytes};
  };
  const Surroundings& seen = run.surroundings;
  const std::uint64_t own = run.tally.total_bytes();
  consider(seen.recorded_gradients || signs.switches_gradients_on, Cause::gradients,
           run.tally.output_bytes);
  consider(signs.has_forks, Cause::forked_tasks, seen.bytes_elsewhere);
  consider(seen.was_idle && seen.bytes_elsewhere > own, Cause::other_thread, seen.bytes_elsewhere);
  consider(true, Cause::mobile_allocator, signs.mobile_bytes);
  if (own > 0 || seen.had_nested_runs) return worst;
  if (seen.is_displaced) {
    const std::uint64_t expected = run.schedule ? run.schedule->slot_bytes : 0;
    return Symptom{Cause::displaced_allocator, std::max(expected, signs.mobile_bytes)};
  }
  const bool is_explained = worst && worst->cause < Cause::no_allocations;
  return is_explained ? *worst : Symptom{Cause::no_allocations};
}

}  // namespace memplan::detail
