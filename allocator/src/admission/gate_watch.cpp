// What the gate's own thread looks at: the room, the requests' threads, and exhaustion.

#include "admission/gate.h"

namespace memplan::detail {
namespace {

// How often it looks while there are requests, or pages to spare.
constexpr Seconds busy_interval{0.005};
// A thread is at work if it has had one part in this many of a core since the last look at it.
constexpr Seconds thread_interval{0.04};
constexpr double working_share = 100;

}  // namespace

Seconds Gate::note_work(WorkingThread& thread) {
  const Seconds before = std::exchange(thread.cpu_time_, system_.cpu_time_of(thread.id_));
  const Seconds work = std::max(thread.cpu_time_ - before, Seconds(0));
  thread.permit_.work_ += work;
  core_time_ += work * thread.permit_.entry_.cores;
  return work;
}

// Only the kernel knows whether a thread that makes no tensor is in a long operator, or asleep.
void Gate::look_at_threads(Lock& lock) {
  const Seconds now = system_.now();
  const Seconds interval = now - threads_seen_at_;
  if (interval < thread_interval) return;
  threads_seen_at_ = now;
  std::vector<std::pair<System::ThreadId, double>> threads;  // With the cores that each can use.
  for (Reservation& request : queue_.open()) {
    for (WorkingThread& thread : static_cast<Permit&>(request).working_) {
      const bool has_worked = note_work(thread) > interval / working_share;
      if (has_worked && !request.is_blocked()) queue_.note_movement(request, now);
      if (cores_turns_.has_waits()) threads.emplace_back(thread.id_, thread.permit_.entry_.cores);
    }
  }
  queue_.note_time(now);
  const double cores = own_cores();
  const double used = std::exchange(core_time_, Seconds(0)) / interval;
  // Threads that other processes keep from the cores use little of them, but are not asleep.
  double wanted = 0;
  {
    const Unlocked unlocked(lock);
    for (const auto& [thread, its_cores] : threads) {
      if (wanted < cores && system_.is_runnable(thread)) wanted += its_cores;
    }
  }
  cores_turns_.note_use(std::max(used, wanted) / cores);
}

// While a request is at work, the heap may be its own, so a shortage begins only when none is.
void Gate::look_for_exhaustion(Seconds since) {
  const std::uint64_t kept = less(room_.meter.used_bytes(), queue_.totals().held);
  const std::uint64_t needed =
      room_.spilling ? Exhaustion::min_ordinary_bytes : kept + exhaustion_.ordinary_bytes();
  if (needed <= room_.open_bytes()) return exhaustion_.note_room();
  // A few outputs that the program keeps are no leak.
  const std::uint64_t few = holdings_.bytes_of_a_few_kept();
  if (few > kept / 2 && needed <= room_.open_bytes() + few) return exhaustion_.note_room();
  exhaustion_.short_since = std::min(exhaustion_.short_since, since);
  const Seconds now = system_.now();
  exhaustion_.has_lasted |=
      since <= now && now >= exhaustion_.short_since + Queue::stall && room_.is_sure(now);
  if (exhaustion_.has_lasted) room_.accept_as_lasting();
}

Seconds Gate::time_to_next_watch(Seconds now) const {
  if (!has_limit()) {
    if (has_waits()) return thread_interval;
    return room_.lease() != nullptr ? Service::silence_of_stopped / 4 : longest_sleep;
  }
  const bool has_others = room_.others().workers > 0;
  if (measured_permits_ > 0) return close_interval;
  const bool is_busy = queue_.totals().open > 0 || queue_.has_waits() ||
                       now < active_at_ + idle_interval ||
                       (has_others && room_.lease()->own.lease > room_.meter.used_bytes());
  return is_busy ? busy_interval : idle_interval;
}

void Gate::wake_watch_if_late(Lock& lock) {
  const Seconds now = system_.now();
  const Seconds due = now + time_to_next_watch(now);
  if (due >= next_watch_) return;
  next_watch_ = due;
  const Unlocked unlocked(lock);
  thread_->wake();
}

Seconds Gate::watch() noexcept try {
  Lock lock(mutex_);
  // The limits of an idle worker may change too.
  is_ready_ ? room_.look(lock, measured_permits_ > 0) : room_.measure(lock);
  is_ready_ = true;
  for (Reservation& request : queue_.open()) {
    std::uint64_t& peak = static_cast<Permit&>(request).heap_.peak_bytes;
    peak = std::max(peak, room_.meter.outside_bytes());
  }
  look_at_threads(lock);
  queue_.note_progress(room_.others().moved_at);
  decide_with_lease();

  const bool is_quiet = queue_.totals().active == 0 && !room_.others().are_moving;
  // A refused request is given a moment to unwind.
  const bool judges =
      queue_.is_stuck() && room_.can_get_no_more() && system_.now() >= refused_at_ + idle_interval;
  const bool may_have_lasted =
      !exhaustion_.has_lasted && system_.now() >= exhaustion_.short_since + Queue::stall;
  if (judges || (is_quiet && may_have_lasted)) room_.make_sure(lock);
  if (has_limit()) look_for_exhaustion(is_quiet ? system_.now() : Seconds::max());
  if (judges) decide_with_lease(true);

  const Seconds now = system_.now();
  next_watch_ = now + time_to_next_watch(now);
  return next_watch_ - now;
} catch (const std::exception&) {
  return idle_interval;
}

}  // namespace memplan::detail
