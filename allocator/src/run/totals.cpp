#include "run/totals.h"

#include <nlohmann/json.hpp>
#include <utility>

namespace memplan {
namespace detail {
namespace {

void add_deviations(Stats& totals, const RunReport& run) {
  const Tally& tally = run.tally;
  totals.deviations += tally.deviations;
  for (std::size_t reason = 0; reason < deviation_names.size(); ++reason) {
    if (tally.by_reason[reason] == 0) continue;
    totals.deviations_by_reason[std::string(deviation_names[reason])] += tally.by_reason[reason];
  }
  for (const auto [origin, count] : tally.by_origin()) {
    const std::string& op = run.schedule->plan.trace.origins[origin].op;
    if (!op.empty()) totals.deviations_by_operator[op] += count;
  }
}

}  // namespace

const char* Totals::first_warning_for(const RunReport& run) {
  const auto is_first = [](bool happened, bool& warned) {
    return happened && !std::exchange(warned, true);
  };
  if (is_first(run.tally.count_of(Deviation::arena_refused) > 0, warned_of_refusal_)) {
    return "the system refused an arena. Such runs use the ordinary allocator";
  }
  if (is_first(run.tally.count_of(Deviation::over_budget) > 0, warned_of_budget_)) {
    return "a run needed more than pool_budget allows. Such runs use the ordinary allocator";
  }
  if (is_first(run.completed && run.traced && !run.trace, warned_of_length_)) {
    return "a run is not planned: it passed max_trace_events, or the heap ran out";
  }
  return nullptr;
}

void Totals::add(const RunReport& run) {
  Lock lock(mutex_);
  ++totals_.runs;
  totals_.runs_traced += run.traced ? 1 : 0;
  totals_.runs_replayed += run.replayed ? 1 : 0;
  totals_.planned_bytes += run.tally.planned_bytes;
  totals_.borrowed_bytes += run.tally.borrowed_bytes;
  totals_.unplanned_bytes += run.tally.unplanned_bytes;
  totals_.output_bytes += run.tally.output_bytes;
  if (run.tally.deviations > 0) add_deviations(totals_, run);
  const char* const warning = first_warning_for(run);
  lock.unlock();
  if (warning != nullptr) log_.warn(warning);
}

Stats Totals::read() const {
  Lock lock(mutex_);
  Stats stats = totals_;
  lock.unlock();
  const Pool::Usage usage = pool_.usage();
  stats.pool_bytes = usage.resident_bytes;
  stats.pool_peak_bytes = usage.peak_resident_bytes;
  stats.pool_used_bytes = usage.used_bytes;
  return stats;
}

}  // namespace detail

std::string Stats::to_json() const {
  nlohmann::json object;
#define MEMPLAN_STAT(type, name) object[#name] = name;
#include "memplan/stat_list.h"
#undef MEMPLAN_STAT
  return object.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace memplan
