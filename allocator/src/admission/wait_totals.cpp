#include "admission/wait_totals.h"

#include <algorithm>
#include <utility>

#include "base/range.h"

namespace memplan::detail {
namespace {

// A shortfall is forgotten after this long without another.
constexpr Seconds shortfall_lifetime{300};

}  // namespace

bool Shortfall::is_notable(Seconds now) const {
  return now <= latest + shortfall_lifetime &&
         (refusals > 0 || for_memory.are_notable() || for_turns.are_notable() ||
          for_newcomer.are_notable());
}

void Shortfall::take_need_of(const Shortfall& other, Seconds now) {
  if (!other.is_notable(now)) return;
  demand_bytes = std::max(demand_bytes, other.demand_bytes);
  limit_needed = std::max(limit_needed, other.limit_needed);
  needs_more |= other.needs_more;
}

void WaitTotals::begin(Open& wait, Seconds now) {
  if (wait.since) return;
  wait.since = now;
  ++waits;
  most_queued = std::max(most_queued, ++queued);
}

Seconds WaitTotals::end(Open& wait, Seconds now) {
  const Seconds time = now - std::exchange(wait.since, std::nullopt).value_or(now);
  queued = less(queued, 1);
  waited += time;
  if (wait.cause == nullptr) return time;
  note_lack(0, 0, 0, now);
  ++(shortfall.*wait.cause).count;
  (shortfall.*wait.cause).time += time;
  return time;
}

void WaitTotals::note_lack(std::uint64_t demand_bytes, std::uint64_t limit_needed,
                           std::uint64_t kept_bytes, Seconds now) {
  if (now > shortfall.latest + shortfall_lifetime) shortfall = {};
  shortfall.latest = now;
  shortfall.demand_bytes = std::max(shortfall.demand_bytes, demand_bytes);
  shortfall.limit_needed = std::max(shortfall.limit_needed, limit_needed);
  shortfall.kept_bytes = std::max(shortfall.kept_bytes, kept_bytes);
}

void WaitTotals::note_refusal(const Refusal& refusal, Seconds now) {
  ++refusals;
  ++distributions.refusals.at(static_cast<std::size_t>(refusal.reason));
  if (refusal.limit_bytes == 0) return;
  note_lack(refusal.needed_bytes,
            std::max(refusal.overhead_bytes + refusal.kept_bytes + refusal.needed_bytes,
                     refusal.limit_bytes),
            refusal.kept_bytes, now);
  shortfall.needs_more |= !refusal.is_need_known;
  ++shortfall.refusals;
}

void WaitTotals::add_to(Stats& stats) const {
  stats.waits += waits;
  stats.wait_seconds += waited.count();
  stats.refusals += refusals;
  stats.queue_length += queued;
  stats.queue_peak_length = std::max(stats.queue_peak_length, most_queued);
}

}  // namespace memplan::detail
