#include <algorithm>
#include <map>

#include "limit/gate.h"

// What the gate learns of the process, and what it has given back before a run waits.

namespace memplan::detail {
namespace {

// The background thread takes the exact samples, which cost up to a millisecond for each GB of the
// pool. While half the room is free, those will do. Otherwise runs take quick ones, so often that
// no thread can write more than the margins hold.
constexpr Seconds watch_interval{0.1};
constexpr Seconds max_exact_sample_age{3 * watch_interval};
constexpr Seconds sample_age_near_limit{0.002};

// Trimming the heap holds malloc's locks and costs page faults, so while runs are under way it
// waits for something to gain.
constexpr Seconds trim_interval_when_stuck{0.05};
constexpr Seconds trim_interval{0.25};
constexpr std::uint64_t growth_worth_a_trim = 4 << 20;

// A thread is idle if it had less than this share of a core between two looks. A longer gap counts
// as no more than a few looks, since the whole process may have been stopped.
constexpr Seconds look_interval{0.05};
constexpr Seconds max_counted_gap{0.2};
constexpr double idle_share_of_core = 0.02;

}  // namespace

// The pool may change meanwhile. Its larger size errs low, which OutsideMemory allows for.
std::optional<std::uint64_t> Gate::sample_outside(bool is_exact) {
  const auto in_runs = [&] {
    const std::uint64_t unwritten = is_exact ? pool_.unwritten_bytes() : 0;
    const Pool::Usage usage = pool_.usage();
    return less(usage.resident_bytes, unwritten) + usage.leaving_bytes +
           unpooled_.load(std::memory_order_relaxed);
  };
  const std::uint64_t before = in_runs();
  const std::uint64_t all = system_.anonymous_bytes();
  if (all == 0) return {};
  return less(all, std::max(before, in_runs()));
}

void Gate::measure(bool is_exact) {
  const Seconds now = system_.now();
  const std::optional<std::uint64_t> sample = sample_outside(is_exact);
  Lock lock(mutex_);
  if (sample) is_exact ? outside_.note_exact_sample(*sample) : outside_.note_quick_sample(*sample);
  measured_at_.store(now, std::memory_order_relaxed);
  if (is_exact) measured_exactly_at_.store(now, std::memory_order_relaxed);
  supply_.now = now;
  decide(lock, nullptr, false);
  pool_.shrink_to(pool_ceiling());
}

Seconds Gate::watch() {
  if (!has_limit()) return Seconds::max();
  const Seconds left =
      measured_exactly_at_.load(std::memory_order_relaxed) + watch_interval - system_.now();
  if (left > Seconds(0)) return left;
  measure(true);
  return watch_interval;
}

void Gate::measure_for(std::uint64_t new_demand) {
  if (!has_limit()) return;
  const Seconds now = system_.now();
  if (now > measured_exactly_at_.load(std::memory_order_relaxed) + max_exact_sample_age) {
    measure(true);
  } else if (new_demand >= spare_.load(std::memory_order_relaxed) &&
             now > measured_at_.load(std::memory_order_relaxed) + sample_age_near_limit) {
    measure(false);
  }
}

// The pool's free pages keep no run waiting: it gives them back whenever it passes its ceiling.
void Gate::make_room_for(const Demand& demand) {
  if (!has_limit()) return;
  pool_.reclaim();
  measure_for(0);
  const Seconds now = system_.now();
  Lock lock(mutex_);
  const bool lacks_memory =
      poller_ != 0 || demand.least_bytes + Queue::run_margin > supply_.best_room;
  const bool is_worth_it = queue_.is_stuck()
                               ? now >= trimmed_at_ + trim_interval_when_stuck
                               : now >= trimmed_at_ + trim_interval &&
                                     outside_.bytes() > outside_at_trim_ + growth_worth_a_trim;
  if (is_trimming_ || !lacks_memory || !is_worth_it) return;
  is_trimming_ = true;
  lock.unlock();
  system_.trim_heap();
  // Twice, as one that is taken while another run writes may come out too low.
  const std::optional<std::uint64_t> sample = std::max(sample_outside(true), sample_outside(true));
  const Seconds done = system_.now();
  lock.lock();
  if (sample) outside_.start_again(*sample);
  outside_at_trim_ = outside_.bytes();
  trimmed_at_ = done;
  is_trimming_ = false;
}

void Gate::look_for_stalls() {
  const Seconds now = system_.now();
  Lock lock(mutex_);
  if (now < looked_at_ + look_interval) return;
  const Seconds gap = std::min(now - std::exchange(looked_at_, now), max_counted_gap);
  std::map<System::ThreadId, Seconds> cpu_times;
  for (const Claim& claim : queue_.running()) cpu_times[claim.thread];
  lock.unlock();
  for (auto& [thread, time] : cpu_times) time = system_.cpu_time_of(thread);
  lock.lock();
  for (Claim& claim : queue_.running()) {
    const auto found = cpu_times.find(claim.thread);
    if (found == cpu_times.end()) continue;
    const auto before = std::exchange(static_cast<Ticket&>(claim).cpu_time_, found->second);
    const bool was_idle = before && found->second - *before < idle_share_of_core * gap;
    claim.idle_for = was_idle ? claim.idle_for + gap : Seconds(0);
  }
}

// Only waiting runs look, so with none, a run that has woken since would still seem idle.
void Gate::forget_old_stalls() {
  if (supply_.now < looked_at_ + 2 * max_counted_gap) return;
  for (Claim& claim : queue_.running()) claim.idle_for = Seconds(0);
}

}  // namespace memplan::detail
