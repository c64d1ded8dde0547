// A request from its arrival to its end, and the threads that work for it.

#include "admission/gate.h"

namespace memplan::detail {
namespace {

using Answer = Wait::Answer;

// Threads keep MKL's buffers until the process has grown by one part in this many of the room.
constexpr std::uint64_t caches_share = 8;

}  // namespace

void Gate::estimate(Lock& lock, Permit& permit) {
  const std::uint64_t room = has_limit() ? room_.best_bytes() : boundless_bytes;
  lock.unlock();
  const Permit::Estimate estimate = permit.estimate(room);
  lock.lock();
  permit.estimate_ = estimate;
  refuse_if_hopeless(lock, permit.entry_,
                     std::max({less(estimate.certain_bytes, room_.spill_limit()),
                               estimate.certain_heap_bytes, std::uint64_t{1}}));
}

// A request takes a turn, and then its memory. If it has to wait for that, it gives the turn to the
// next, and takes another afterwards. True once it has both.
bool Gate::advance(Lock& lock, Permit& permit) {
  Waiter& entry = permit.entry_;
  if (permit.arrival == 0) {
    permit.arrival = ++arrivals_;
    permit.arrived_at = system_.now();
    permits_.push_back(permit);
    if (has_limit()) stops_tensors_.store(true, std::memory_order_relaxed);
    using enum Limits::Turns;
    const Limits::Turns turns = entry.account != nullptr ? entry.account->limits.turns : off;
    if (turns == automatic || (turns == unset && has_limit())) entry.turns = &cores_turns_;
  }
  for (bool is_estimated = false; is_answered(lock, entry); is_estimated = true) {
    if (entry.answer != Answer::granted && entry.answer != Answer::ask_again)
      finish_waiting(lock, entry);
    if (!permit.is_open() && (!is_estimated || entry.answer == Answer::ask_again)) {
      estimate(lock, permit);
      permit.demand = has_limit() ? permit.estimate_.demand : Demand();
      if (permit.is_spilling) queue_.begin_spilling(permit, system_.now());
      spill_if_hopeless(lock, permit, permit.estimate_.certain_bytes);
      entry.work = permit.estimate_.work;
      entry.cores = permit.estimate_.threads;
    }
    if (entry.turns != nullptr && !entry.is_held()) {
      ask_for_turn(entry);
    } else if (!permit.is_open()) {
      ask_for_memory(entry);
      if (entry.answer == Answer::pending && entry.is_held()) {
        cores_turns_.remove(entry);
        decide();
      }
    } else {
      finish_waiting(lock, entry);
      wake_watch_if_late(lock);
      return true;
    }
  }
  return false;
}

void Gate::enter(Permit& permit) {
  Lock lock = ready_lock();
  while (!advance(lock, permit)) sleep(lock, permit.entry_);
}

std::optional<Seconds> Gate::try_enter(Permit& permit, std::function<void()> on_answer) {
  Lock lock = ready_lock();
  if (advance(lock, permit)) return {};
  permit.entry_.on_answer = std::move(on_answer);
  const Seconds longest = time_to_deadline(permit.entry_);
  wake_watch_if_late(lock);
  return longest;
}

std::optional<std::uint64_t> Gate::begin_measuring(Permit& permit) {
  Lock lock(mutex_);
  const auto is_alone = [&] { return permit.starts_when_alone_ == starts_; };
  if (!has_limit() || (!is_alone() && !permit.demand.is_unknown)) return {};
  room_.meter.trim(lock);
  const std::uint64_t level = room_.meter.outside_bytes();
  permit.heap_ = {level, level};
  permit.is_measured_ = true;
  ++measured_permits_;
  const bool was_alone = is_alone();
  wake_watch_if_late(lock);
  return was_alone ? std::optional(level) : std::nullopt;
}

void Gate::reconsider(Permit& permit) {
  Lock lock(mutex_);
  estimate(lock, permit);
}

std::optional<Gate::Departure> Gate::departure_of(Permit& permit) {
  Lock lock(mutex_);
  // The gate's thread may have had no core meanwhile. A scope's variables are still there to see.
  if (permit.is_open() && permit.is_measured_) room_.meter.glance(lock);
  if (!permit.is_open()) return {};
  HeapHistory::Measurement heap = permit.heap_;
  heap.peak_bytes = std::max(heap.peak_bytes, room_.meter.outside_bytes());
  const bool was_alone = permit.starts_when_alone_ == starts_;
  heap.is_firm = was_alone && permit.is_measured_;
  const bool passed_its_estimate =
      heap.peak_bytes > heap.start_bytes + permit.demand.heap_bytes + request_margin_bytes;
  const bool says_something =
      heap.is_firm ||
      (was_alone ? passed_its_estimate : permit.is_measured_ && permit.demand.is_unknown);
  return Departure{permit.peak_bytes_, permit.work_,
                   says_something ? std::optional(heap) : std::nullopt};
}

void Gate::end(Permit& permit, bool completed) {
  Waiter& entry = permit.entry_;
  withdraw(entry);
  if (entry.counted.since) permit.waited_ += totals_of(entry).end(entry.counted, system_.now());
  if (permit.among_permits_.is_linked()) record(permit, completed);
  permit.among_permits_.unlink();
  cores_turns_.remove(entry);
  if (!permit.is_open()) return;
  permit.holdings_.clear();
  permit.working_.clear();
  if (permit.is_measured_) --measured_permits_;
  if (completed) exhaustion_.note_served(permit.peak_bytes_);
  room_.meter.note_freed_heap(permit.demand.heap_bytes);
  queue_.leave(permit, completed, active_at_ = system_.now());
}

void Gate::leave(Permit& permit, bool completed) noexcept {
  Lock lock(mutex_);
  end(permit, completed);
  decide();
  follow_decision(queue_.has_waits());
  if (!room_.others().first) return;
  lock.unlock();
  thread_->wake();  // Another worker waits for what this has left.
}

void Gate::take_turn(Waiter& turn) {
  Lock lock(mutex_);
  turn.turns = &turn.account->turns;
  ask_for_turn(turn);
  while (!is_answered(lock, turn)) sleep(lock, turn);
  finish_waiting(lock, turn);
}

void Gate::end_turn(Waiter& turn) noexcept {
  const std::lock_guard guard(mutex_);
  turn.account->turns.remove(turn);
  decide();
}

WorkingThread::WorkingThread(Permit& permit) : permit_(permit) {
  Gate& gate = permit.gate;
  id_ = gate.system_.thread_id();
  const std::lock_guard guard(gate.mutex_);
  if (!permit.is_open()) return;
  gate.queue_.note_movement(permit, gate.system_.now());
  if (std::ranges::count(permit.working_, id_, &WorkingThread::id_) > 0) return;
  cpu_time_ = gate.system_.cpu_time_of(id_);
  permit.working_.push_back(*this);
  gate.queue_.count_threads(permit, +1);
}

// A thread's buffers can only be freed by itself, and it may not be back for long.
WorkingThread::~WorkingThread() {
  Gate& gate = permit_.gate;
  Lock lock(gate.mutex_);
  if (!is_linked()) return;
  gate.note_work(*this);
  permit_.working_.erase(permit_.working_.iterator_to(*this));
  gate.queue_.note_movement(permit_, gate.system_.now());
  gate.queue_.count_threads(permit_, -1);
  const std::uint64_t best = gate.room_.best_bytes();
  const bool trims = gate.has_limit()
                         ? less(best, gate.room_.open_bytes()) > best / caches_share
                         : permit_.account()->totals.queued > gate.queue_.totals().open;
  lock.unlock();
  if (trims) gate.system_.trim_thread_caches();
}

}  // namespace memplan::detail
