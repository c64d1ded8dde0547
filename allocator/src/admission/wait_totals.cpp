#include "admission/wait_totals.h"

#include <algorithm>
#include <utility>

#include "admission/reservation.h"
#include "base/range.h"

namespace memplan::detail {
namespace {

// A shortfall is forgotten after this long without another.
constexpr Seconds shortfall_lifetime{300};

}  // namespace

bool Shortfall::is_notable(Seconds now) const {
  return now <= latest + shortfall_lifetime &&
         (refusals > 0 ||
          std::max({for_memory.count, for_turns.count, for_explorer.count}) >= notable_waits);
}

void WaitTotals::note_queued() {
  ++waits;
  most_queued = std::max(most_queued, ++queued);
}

Seconds WaitTotals::note_end(Waiter& waiter, std::uint64_t demand_bytes, Seconds now) {
  const bool is_refused = waiter.answer != Wait::Answer::granted &&
                          waiter.answer != Wait::Answer::pending && !waiter.is_optional;
  const bool was_queued = std::exchange(waiter.is_queued, false);
  const Seconds time = was_queued ? std::max(now - waiter.since, Seconds(0)) : Seconds(0);
  if (!is_refused && !was_queued) return time;
  if (now > shortfall.latest + shortfall_lifetime) shortfall = {};
  shortfall.latest = now;
  const auto note_lack = [&](std::uint64_t bytes, std::uint64_t limit_needed) {
    shortfall.demand_bytes = std::max(shortfall.demand_bytes, bytes);
    shortfall.limit_needed = std::max(shortfall.limit_needed, limit_needed);
  };
  if (was_queued) {
    --queued;
    waited += time;
    ++(shortfall.*waiter.cause).count;
    (shortfall.*waiter.cause).time += time;
  }
  if (waiter.cause == &Shortfall::for_memory) note_lack(demand_bytes, waiter.limit_needed);
  if (is_refused) ++refusals;
  if (const Refusal& refusal = waiter.refusal; is_refused && refusal.limit_bytes > 0) {
    ++shortfall.refusals;
    note_lack(refusal.needed_bytes,
              refusal.limit_bytes + less(refusal.needed_bytes, refusal.available_bytes));
  }
  return time;
}

void WaitTotals::add_to(Stats& stats) const {
  stats.waits += waits;
  stats.wait_seconds += waited.count();
  stats.refusals += refusals;
  stats.queue_length += queued;
  stats.queue_peak_length = std::max(stats.queue_peak_length, most_queued);
}

}  // namespace memplan::detail
