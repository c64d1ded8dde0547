#include "run/totals.h"

namespace memplan::detail {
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

void Totals::add(const RunReport& run) {
  const std::lock_guard guard(mutex_);
  ++totals_.runs;
  totals_.runs_traced += run.traced ? 1 : 0;
  totals_.runs_replayed += run.replayed ? 1 : 0;
  totals_.planned_bytes += run.tally.planned_bytes;
  totals_.borrowed_bytes += run.tally.borrowed_bytes;
  totals_.unplanned_bytes += run.tally.unplanned_bytes;
  totals_.output_bytes += run.tally.output_bytes;
  if (run.tally.deviations > 0) add_deviations(totals_, run);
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

}  // namespace memplan::detail
