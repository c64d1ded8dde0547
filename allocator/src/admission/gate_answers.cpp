// How a question is put to the queue or to the turns, waited for, and answered.

#include <sys/syscall.h>
#include <unistd.h>

#include "admission/gate.h"
#include "base/host_pause.h"

namespace memplan::detail {
namespace {

using Answer = Wait::Answer;
using Reason = MemoryLimitError::Reason;

}  // namespace

// ---- Answers ----

void Gate::set_ceiling() {
  const Queue::Totals& totals = queue_.totals();
  // The pool's free pages are of less use to a request that spills than the kernel's cache is.
  const std::uint64_t cache = totals.spilling > 0 ? room_.best_bytes() / 2 : 0;
  if (has_limit())
    room_.set_ceiling(supply(), totals.heap + totals.open * request_margin_bytes + cache);
}

bool Gate::has_waits() const {
  return queue_.has_waits() || loose_totals_.queued > 0 ||
         std::ranges::any_of(accounts_, [](const Account* one) { return one->totals.queued > 0; });
}

WaitTotals& Gate::totals_of(const Waiter& waiter) {
  return waiter.account != nullptr ? waiter.account->totals : loose_totals_;
}

void Gate::wake(Waiter& waiter, Answer answer) {
  waiter.answer = answer;
  waiter.signal.store(1, std::memory_order_relaxed);
  if (waiter.on_answer) {
    std::exchange(waiter.on_answer, nullptr)();
  } else if (waiter.counted.since) {
    system_.wake(&waiter.signal);
  }
}

// It makes no system call but to wake somebody.
void Gate::decide(bool is_final) noexcept {
  const Seconds now = system_.now();
  while (true) {
    Supply given = supply();
    given.is_final = is_final;
    auto* const waiter = static_cast<Waiter*>(queue_.decide(given, now));
    if (waiter == nullptr) break;
    Permit& permit = waiter->permit;
    if (waiter->answer == Answer::granted && waiter->size > 0) {
      note_granted(&permit, waiter->size);
    } else if (waiter->answer == Answer::granted && permit.account() != nullptr) {
      permit.starts_when_alone_ = queue_.totals().open == 1 ? starts_ + 1 : 0;
      permit.heap_ = {room_.meter.outside_bytes(), room_.meter.outside_bytes()};
      ++starts_;
    } else if (waiter->answer == Answer::standstill || waiter->answer == Answer::stalled) {
      waiter->refusal = refusal_of(*waiter);
      refused_at_ = now;
      is_final = false;  // What the refused request frees may be all that the others need.
    }
    wake(*waiter, waiter->answer);
  }
  const auto give = [&](Turns& turns, double cores) {
    while (Turn* turn = turns.decide(cores, now))
      wake(static_cast<Waiter&>(*turn), Answer::granted);
  };
  give(cores_turns_, own_cores());
  for (Account* one : accounts_) give(one->turns, static_cast<double>(one->limits.concurrent_runs));
}

void Gate::decide_with_lease(bool is_final) noexcept try {
  room_.lease_for([&] { decide(is_final && room_.can_get_no_more()); });
  set_ceiling();
} catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the next look tries again.
}

// A lease takes system calls, so it is extended only for a wait that the last decision has left.
void Gate::follow_decision(bool is_unanswered) noexcept {
  if (is_unanswered && room_.lease() != nullptr) return decide_with_lease();
  set_ceiling();
}

void Gate::decide_for_waits() noexcept {
  if (!queue_.has_waits()) return;
  decide();
  set_ceiling();
}

bool Gate::is_alone(const Permit& permit) const {
  return queue_.totals().open == (permit.is_open() ? 1 : 0) && room_.others().held == 0;
}

// By tensors that no request holds, in all workers.
std::uint64_t Gate::kept_bytes() const {
  return less(room_.meter.used_bytes(), queue_.totals().held) + room_.others().kept;
}

Refusal Gate::refusal_of(const Waiter& waiter) {
  const Permit& permit = waiter.permit;
  const bool is_alone = this->is_alone(permit);
  if (is_alone && waiter.answer == Answer::stalled) {
    room_.accept_as_lasting();
    look_for_exhaustion(system_.now() - Queue::stall);
  }
  const Supply given = supply();
  const std::uint64_t reached = permit.is_open() ? permit.held + permit.spilled + waiter.size : 0;
  const std::uint64_t shown = std::max(reached, permit.estimate_.certain_bytes);
  const std::uint64_t likely = permit.estimate_.likely_bytes;
  Refusal refusal{.answer = waiter.answer,
                  .needed_bytes = std::max(shown, likely),
                  .needs_more = permit.account() != nullptr && shown > likely,
                  .is_need_known = permit.account() != nullptr && shown <= likely,
                  .available_bytes = less(given.room, queue_.room_for(0, given)),
                  .limit_bytes = waiter.awaits_turn ? 0 : room_.limit_bytes(),
                  .is_service_limit = room_.is_service_limit(),
                  .overhead_bytes = less(room_.limit_bytes(), room_.open_bytes()),
                  .kept_bytes = kept_bytes(),
                  .spill_limit = room_.spill_limit(),
                  .disk_error = waiter.disk_error,
                  .max_wait = max_wait_of(waiter)};
  if (waiter.answer == Answer::timed_out) return refusal;
  // If one as large has been served, whatever is in its way may go again.
  const std::uint64_t inputs = std::min(permit.input_bytes(), refusal.kept_bytes);
  const std::uint64_t need = is_alone ? refusal.needed_bytes : shown;
  if (exhaustion_.has_lasted) {
    refusal.reason = Reason::exhausted;
  } else if (need + inputs > room_.best_bytes() && need > exhaustion_.largest_bytes &&
             (waiter.size == 0 || permit.spilled + waiter.size >= refusal.spill_limit)) {
    refusal.reason = Reason::too_large;
  }
  if (refusal.reason != Reason::busy || is_alone)
    refusal.available_bytes = less(room_.best_bytes(), is_alone ? refusal.kept_bytes : 0);
  if (refusal.reason == Reason::too_large) refusal.available_bytes += refusal.spill_limit;
  return refusal;
}

// ---- Questions ----

Seconds Gate::max_wait_of(const Waiter& waiter) const {
  if (waiter.account != nullptr) return waiter.account->limits.max_wait;
  Seconds least = Seconds::max();
  for (const Account* account : accounts_) {
    if (account->limits.memory_bytes) least = std::min(least, account->limits.max_wait);
  }
  return least;
}

// With no room at all, it takes a stall to tell a spike from exhaustion.
void Gate::refuse_if_hopeless(Lock& lock, Waiter& waiter, std::uint64_t bytes) {
  if (!has_limit() || bytes <= room_.best_bytes()) return;
  if (bytes <= room_.limit_bytes()) {
    room_.make_sure(lock);
    look_for_exhaustion(Seconds::max());
    const bool is_known =
        exhaustion_.has_lasted || room_.best_bytes() >= Exhaustion::min_ordinary_bytes;
    if (!has_limit() || bytes <= room_.best_bytes() || !is_known) return;
  }
  waiter.answer = Answer::no_room;
  waiter.refusal = refusal_of(waiter);
  finish_waiting(lock, waiter);
}

void Gate::ask_for_memory(Waiter& waiter) {
  waiter.awaits_turn = false;
  waiter.signal.store(0, std::memory_order_relaxed);
  queue_.add(waiter, active_at_ = system_.now());
  decide();
  follow_decision(waiter.answer == Answer::pending);
  if (waiter.answer != Answer::pending) return;
  if (waiter.is_for_disk) return;
  const bool is_behind_newcomer = waiter.size == 0 && !waiter.by_arrival.is_linked();
  waiter.counted.cause = is_behind_newcomer ? &Shortfall::for_newcomer : &Shortfall::for_memory;
  if (is_behind_newcomer) return;
  const Supply given = supply();
  const Demand& demand = waiter.permit.demand;
  const std::uint64_t lack =
      less(queue_.room_for(waiter.size > 0 ? waiter.size : demand.bytes + demand.heap_bytes, given),
           given.room);
  totals_of(waiter).note_lack(waiter.permit.estimate_.likely_bytes, room_.limit_bytes() + lack,
                              kept_bytes(), active_at_);
}

void Gate::ask_for_turn(Waiter& waiter) {
  waiter.awaits_turn = true;
  waiter.signal.store(0, std::memory_order_relaxed);
  waiter.answer = Answer::pending;
  waiter.turns->add(waiter);
  decide();
  const bool is_news = waiter.answer == Answer::pending && waiter.counted.cause == nullptr;
  if (is_news && waiter.account->limits.asks_for_turns())
    waiter.counted.cause = &Shortfall::for_turns;
}

void Gate::withdraw(Waiter& waiter) {
  if (waiter.answer != Answer::pending) return;
  waiter.awaits_turn ? waiter.turns->remove(waiter) : queue_.withdraw(waiter, system_.now());
  waiter.answer = Answer::timed_out;
}

// It may let go of the lock for a while. Before a deadline counts, the wait gets all the room that
// can be had without another request's end.
bool Gate::is_answered(Lock& lock, Waiter& waiter) {
  if (waiter.answer != Answer::pending) return true;
  const Seconds now = system_.now();
  if (!waiter.counted.since) {
    waiter.deadline = now + (max_wait_of(waiter) - waiter.permit.waited_);
  }
  if (now >= waiter.deadline && !waiter.awaits_turn) {
    room_.make_sure(lock);
    decide_with_lease(true);
  }
  const bool awaits_pages = room_.lease() != nullptr && room_.lease()->own.asked > 0;
  if (waiter.answer == Answer::pending && now >= waiter.deadline &&
      (waiter.awaits_turn || !awaits_pages)) {
    withdraw(waiter);
    // Turns that the user did not ask for refuse nothing.
    if (waiter.awaits_turn && !waiter.account->limits.asks_for_turns()) {
      waiter.turns = nullptr;
      waiter.answer = Answer::granted;
    } else {
      waiter.refusal = refusal_of(waiter);
    }
    decide();
  }
  if (waiter.answer == Answer::pending) totals_of(waiter).begin(waiter.counted, now);
  return waiter.answer != Answer::pending;
}

Seconds Gate::time_to_deadline(const Waiter& waiter) {
  return std::max(waiter.deadline - system_.now(), close_interval);
}

// Only the main thread runs the host's signal handlers, for which it needs the host's own lock. An
// allocation may hold a lock of LibTorch's, so it asks for that one only if a signal has come.
void Gate::sleep(Lock& lock, Waiter& waiter) {
  Seconds longest = std::min(time_to_deadline(waiter), longest_sleep);
  const bool handles_signals = syscall(SYS_gettid) == getpid();
  const bool polls = handles_signals && waiter.size == 0 && waiter.account != nullptr;
  bool is_interrupted = false;
  wake_watch_if_late(lock);
  {
    const Unlocked unlocked(lock);
    const HostPause pause;
    // Where the system gives no thread, those who wait do its work.
    if (!thread_->is_running()) longest = std::min(longest, watch());
    const bool was_signalled =
        system_.sleep(waiter.signal, 0, polls ? std::min(longest, idle_interval) : longest);
    is_interrupted = (polls || (handles_signals && was_signalled)) && pause.is_interrupted();
  }
  if (!is_interrupted || waiter.answer != Answer::pending) return;
  withdraw(waiter);
  totals_of(waiter).end(waiter.counted, system_.now());
  decide();
  throw Interrupted();
}

// Every refusal is thrown from here.
void Gate::finish_waiting(Lock& lock, Waiter& waiter) {
  if (waiter.counted.since)
    waiter.permit.waited_ += totals_of(waiter).end(waiter.counted, system_.now());
  if (waiter.answer == Answer::granted) return;
  totals_of(waiter).note_refusal(waiter.refusal, system_.now());
  waiter.permit.refused_as_ = waiter.refusal.reason;
  waiter.permit.refused_bytes_ = waiter.refusal.needed_bytes;
  const Unlocked unlocked(lock);
  throw waiter.permit.error_for(waiter.refusal);
}

}  // namespace memplan::detail
