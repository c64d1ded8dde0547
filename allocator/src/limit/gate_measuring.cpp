#include <algorithm>
#include <map>

#include "limit/gate.h"

// What the gate learns of the process, and what it has given back before a run waits.

namespace memplan::detail {
namespace {

// A sample takes up to 50 microseconds. While half the room is free, the background thread's will
// do. Otherwise runs take their own, so often that no thread can write more than the margins hold.
constexpr Seconds watch_interval{0.1};
constexpr Seconds sample_age_with_room{3 * watch_interval};
constexpr Seconds sample_age_near_limit{0.002};

// Trimming the heap holds malloc's locks, so it waits for something to gain.
constexpr Seconds trim_interval{0.05};
constexpr std::uint64_t growth_worth_a_trim = 4 << 20;

// A thread is idle if it had less than this share of a core between two looks. A longer gap counts
// as no more than a few looks, since the whole process may have been stopped.
constexpr Seconds look_interval{0.05};
constexpr Seconds max_counted_gap{0.2};
constexpr double idle_share_of_core = 0.02;

}  // namespace

// The pool may change meanwhile. Its larger size errs low, which OutsideMemory allows for.
std::uint64_t Gate::sample_outside() {
  const auto in_runs = [this] {
    const Pool::Usage usage = pool_.usage();
    return usage.resident_bytes + usage.leaving_bytes + unpooled_.load(std::memory_order_relaxed);
  };
  const std::uint64_t before = in_runs();
  const std::uint64_t all = system_.anonymous_bytes();
  return all - std::min(all, std::max(before, in_runs()));
}

Seconds Gate::tolerated_age(std::uint64_t new_demand) const {
  return new_demand < spare_.load(std::memory_order_relaxed) ? sample_age_with_room
                                                             : sample_age_near_limit;
}

Seconds Gate::watch() {
  measure_if_older(watch_interval / 2);
  return has_limit() ? watch_interval : Seconds::max();
}

void Gate::measure_if_older(Seconds age, bool run_is_ending) {
  if (!has_limit()) return;
  const Seconds now = system_.now();
  if (now < measured_at_.load(std::memory_order_relaxed) + age) return;
  const std::uint64_t sample = sample_outside();
  Lock lock(mutex_);
  if (run_is_ending) outside_.note_end_of_run();
  outside_.note_sample(sample);
  measured_at_.store(now, std::memory_order_relaxed);
  supply_.now = now;
  decide(lock, nullptr, false);
  pool_.shrink_to(pool_ceiling());
}

// The pool's free pages keep no run waiting: it gives them back whenever it passes its ceiling.
void Gate::make_room() {
  if (!has_limit()) return;
  pool_.reclaim();
  measure_if_older(sample_age_near_limit);
  const Seconds now = system_.now();
  Lock lock(mutex_);
  const bool is_stuck = queue_.is_stuck();
  const bool has_grown = outside_.bytes() > outside_at_trim_ + growth_worth_a_trim;
  if (now < trimmed_at_ + trim_interval || !(is_stuck || (has_grown && poller_ != 0))) return;
  trimmed_at_ = now;
  const std::uint64_t grants = queue_.grants();
  lock.unlock();

  if (is_stuck) pool_.trim();
  const std::uint64_t before = sample_outside();
  system_.trim_heap();
  const std::uint64_t after = sample_outside();

  lock.lock();
  // With no run under way, no page has changed hands. With none at all, none is unwritten.
  if (is_stuck && queue_.grants() == grants) {
    const std::uint64_t freed = std::min(before - std::min(before, after), outside_.bytes());
    outside_.note_exact_sample(
        queue_.running().empty() ? after : std::max(after, outside_.bytes() - freed));
  }
  outside_at_trim_ = outside_.bytes();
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

}  // namespace memplan::detail
