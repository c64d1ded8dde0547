#include "core/totals.h"

#include <nlohmann/json.hpp>

#include "core/pool.h"

namespace memplan {
namespace detail {

void add_run(Stats& totals, const RunSetup& setup, const Tally& tally, const RunOutcome& outcome) {
  ++totals.runs;
  totals.runs_traced += setup.recorder ? 1 : 0;
  totals.runs_replayed += outcome.replayed ? 1 : 0;
  totals.planned_bytes += tally.planned_bytes;
  totals.borrowed_bytes += tally.borrowed_bytes;
  totals.unplanned_bytes += tally.unplanned_bytes;
  totals.output_bytes += tally.output_bytes;
  if (tally.deviations == 0) return;
  totals.deviations += tally.deviations;
  for (std::size_t reason = 0; reason < deviation_names.size(); ++reason) {
    if (tally.by_reason[reason] == 0) continue;
    totals.deviations_by_reason[std::string(deviation_names[reason])] += tally.by_reason[reason];
  }
  for (const auto [origin, count] : tally.by_origin()) {
    const std::string& op = setup.schedule->plan.trace.origins[origin].op;
    if (!op.empty()) totals.deviations_by_operator[op] += count;
  }
}

void add_plan(Stats& stats, const Schedule& schedule) {
  ++stats.plans;
  if (schedule.arena_bytes <= stats.arena_bytes) return;
  stats.arena_bytes = schedule.arena_bytes;
  stats.bound_bytes = schedule.bound_bytes;
}

void add_pool(Stats& stats) {
  const Pool::Usage usage = Pool::instance().usage();
  stats.pool_bytes = usage.resident_bytes;
  stats.pool_peak_bytes = usage.peak_resident_bytes;
  stats.pool_used_bytes = usage.used_bytes;
}

}  // namespace detail

std::string Stats::to_json() const {
  const nlohmann::json object = {{"runs", runs},
                                 {"runs_traced", runs_traced},
                                 {"runs_replayed", runs_replayed},
                                 {"planned_bytes", planned_bytes},
                                 {"borrowed_bytes", borrowed_bytes},
                                 {"unplanned_bytes", unplanned_bytes},
                                 {"output_bytes", output_bytes},
                                 {"deviations", deviations},
                                 {"deviations_by_reason", deviations_by_reason},
                                 {"deviations_by_operator", deviations_by_operator},
                                 {"plans", plans},
                                 {"plans_adopted", plans_adopted},
                                 {"plans_abandoned", plans_abandoned},
                                 {"arena_bytes", arena_bytes},
                                 {"bound_bytes", bound_bytes},
                                 {"pool_bytes", pool_bytes},
                                 {"pool_peak_bytes", pool_peak_bytes},
                                 {"pool_used_bytes", pool_used_bytes}};
  return object.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace memplan
