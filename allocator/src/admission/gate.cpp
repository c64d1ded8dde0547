#include "admission/gate.h"

#include <sys/syscall.h>
#include <unistd.h>

#include "admission/loose_tensor.h"
#include "base/host_pause.h"
#include "base/mallocs.h"
#include "estimates/size_curve.h"
#include "memplan/trace.h"

namespace memplan::detail {
namespace {

using Answer = Wait::Answer;
using Reason = MemoryLimitError::Reason;

// Threads keep MKL's buffers until the process has grown by one part in this many of the room.
constexpr std::uint64_t caches_share = 8;

// How often the gate's thread looks: while it measures a heap; while there are requests or pages to
// spare; and otherwise.
constexpr Seconds close_interval{0.002};
constexpr Seconds busy_interval{0.005};
constexpr Seconds idle_interval{0.1};
constexpr Seconds longest_sleep{3600};
// A thread is at work if it has had one part in this many of a core since the last look at it.
constexpr Seconds thread_interval{0.04};
constexpr double working_share = 100;

}  // namespace

// ---- Limits ----

Account::Account(Gate& its_gate, Limits its_limits)
    : gate(its_gate), limits(std::move(its_limits)) {
  System& system = gate.system_;
  if (limits.memory_bytes) {
    Mallocs::keep_little_at_the_top();
    gate.writes_new_pages_.store(!system.accuracy().tells_unwritten_pages,
                                 std::memory_order_relaxed);
  }
  const double cores = limits.memory_bytes || limits.asks_for_turns() ? system.usable_cores() : 0;
  const std::vector<std::filesystem::path> places = system.shared_places();
  const std::lock_guard guard(gate.mutex_);
  for (const Account* other : gate.accounts_) {
    const std::optional<std::string>& theirs = other->limits.service_identity;
    if (limits.service_identity && theirs && theirs != limits.service_identity)
      throw Error("the models of one process must have the same service and container_memory");
  }
  gate.is_ready_ &= !gate.room_.join(limits, places);
  if (cores > 0) gate.cores_ = cores;
  gate.accounts_.push_back(this);
  gate.apply_limits();
}

Account::~Account() {
  const std::lock_guard guard(gate.mutex_);
  std::erase(gate.accounts_, this);
  gate.apply_limits();
  gate.decide();
}

Gate::Gate(System& system, Pool& pool)
    : system_(system),
      room_(pool,
            [this](Seconds oldest) {
              Needs needs = queue_.needs(supply(), oldest);
              needs.is_busy = queue_.totals().open > 0 || has_waits();
              return needs;
            }),
      thread_(
          std::in_place, system, [this] { return watch(); }, nullptr),
      mutex_(this, [this] { start_again_in_child(); }) {}

void Gate::apply_limits() {
  const auto least = [&](bool is_share) {
    const Limits* found = nullptr;
    for (const Account* account : accounts_) {
      const Limits& limits = account->limits;
      if (!limits.memory_bytes || limits.share.has_value() != is_share) continue;
      if (found == nullptr || limits.memory_bytes < found->memory_bytes) found = &limits;
    }
    return found;
  };
  room_.spilling.reset();
  for (const Account* account : accounts_) {
    const Limits& limits = account->limits;
    if (limits.spill_bytes > 0 && (!room_.spilling || limits.spill_bytes < room_.spill_limit()))
      room_.spilling = limits;
  }
  may_spill_.store(room_.spilling.has_value(), std::memory_order_relaxed);
  if (!room_.set_limits(least(false), least(true))) return;
  has_limit_.store(room_.has_limit(), std::memory_order_relaxed);
  if (!has_limit()) stops_tensors_.store(false, std::memory_order_relaxed);
  is_ready_ = false;
  exhaustion_ = {};
}

// A run that goes on in the child finds its request ended, and takes its memory tensor by tensor.
void Gate::start_again_in_child() {
  forks_.fetch_add(1, std::memory_order_relaxed);
  for (auto& [key, holding] : holdings_.by_key) {
    if (!holding.is_linked() || holding.is_spilled) continue;
    holding.is_inherited = true;
    room_.inherited_bytes += holding.size;
  }
  permits_.clear();
  request_log_ = {};
  queue_.withdraw_all();
  while (!queue_.open().empty()) end(static_cast<Permit&>(queue_.open().front()), false);
  cores_turns_.clear();
  for (Account* account : accounts_) {
    account->turns.clear();
    account->totals.queued = 0;
    account->totals.distributions = {};
  }
  loose_totals_.queued = 0;
  room_.meter.note_served(boundless_bytes);
  if (room_.lease() != nullptr) room_.lease()->start_again_in_child();
  is_ready_ = false;
}

Lock Gate::ready_lock() {
  thread_->start();
  Lock lock(mutex_);
  // The room that there was before the weights came says nothing.
  if (has_limit() && !stops_tensors() && is_ready_) room_.measure(lock), room_.accept_as_lasting();
  if (!is_ready_ && (has_limit() || room_.lease() != nullptr)) room_.measure(lock);
  is_ready_ = true;
  return lock;
}

// Coroutines and other workers count on the thread while a request is open or waiting.
void Gate::park() {
  Lock lock(mutex_);
  if (has_waits() || queue_.totals().open > 0) return;
  lock.unlock();
  thread_->park();
  room_.spill.park();
}

void Gate::publish_after_trim() {
  Lock lock(mutex_);
  if (is_ready_) room_.give_back(lock);
}

void Gate::leave_service() noexcept {
  const std::lock_guard guard(mutex_);
  if (room_.lease() != nullptr) room_.lease()->service.leave();
}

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
  waiter.answer == Answer::pending&& room_.lease() != nullptr ? decide_with_lease() : set_ceiling();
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

// ---- Requests ----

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
      if (entry.answer == Answer::pending && entry.is_held()) cores_turns_.remove(entry), decide();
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
  queue_.has_waits() && room_.lease() != nullptr ? decide_with_lease() : set_ceiling();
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

// ---- Tensors ----

void Gate::note_granted(Permit* permit, std::uint64_t size) {
  if (permit != nullptr)
    permit->peak_bytes_ = std::max(permit->peak_bytes_, permit->held + permit->spilled);
  room_.meter.note_granted(size);
}

Grant Gate::take_for(Lock& lock, Permit& permit, std::uint64_t size, Need need) {
  queue_.note_movement(permit, system_.now());
  if (!permit.is_spilling && queue_.try_take(permit, size, supply()))
    return note_granted(&permit, size), set_ceiling(), Grant(*this, &permit, size);
  Waiter waiter(permit, permit.account());
  waiter.size = size;
  do {
    // What its other threads hold may yet be freed.
    const std::uint64_t reached = size + (permit.threads > 1 ? 0 : permit.held);
    if (need != Need::optional) spill_if_hopeless(lock, permit, reached);
    const bool would_keep =
        need != Need::idle && (size <= bytes_to_keep(permit) ||
                               (size < min_bytes_to_queue && permit.account() != nullptr));
    waiter.is_for_disk = false;
    if (permit.is_spilling ? would_keep : need == Need::optional) {
      ask_for_memory(waiter);
      withdraw(waiter);
      if (waiter.answer == Answer::granted) break;
    }
    if (need == Need::optional) return {};
    if (Grant grant = permit.is_spilling ? spill_for(lock, waiter) : Grant(); grant.spilled_) {
      waiter.answer = Answer::granted;
      finish_waiting(lock, waiter);
      return grant;
    }
    if (!waiter.is_for_disk && (permit.is_spilling || !supply().may_spill))
      refuse_if_hopeless(lock, waiter, reached);
    ask_for_memory(waiter);
    while (!is_answered(lock, waiter)) sleep(lock, waiter);
  } while (waiter.answer == Answer::ask_again);
  finish_waiting(lock, waiter);
  return {*this, &permit, size};
}

Grant Gate::take(Permit* permit, std::uint64_t size, Need need) {
  size = round_up(std::min(size, max_amount), slot_alignment);
  Lock lock = ready_lock();
  if (size >= min_bytes_to_queue) room_.meter.glance(lock);
  if (permit != nullptr && permit->is_open()) return take_for(lock, *permit, size, need);
  const Supply given = supply();
  if (size < min_bytes_to_queue
          ? given.used + size + bytes_for_malloc() / 2 <= given.room
          : !queue_.has_waits() &&
                queue_.room_for(size, given) + bytes_for_malloc() <= given.room) {
    note_granted(nullptr, size);
    set_ceiling();
    return {*this, nullptr, size};
  }
  if (need == Need::optional) return {};
  LooseTensor tensor(*this, size);
  const auto leave = [&] { end(tensor, false), decide(); };
  try {
    while (!advance(lock, tensor)) sleep(lock, tensor.entry_);
    Grant grant = take_for(lock, tensor, size, need);
    grant.permit_ = nullptr;
    leave();
    return grant;
  } catch (...) {
    if (!lock) lock.lock();
    leave();
    throw;
  }
}

bool Gate::is_short_of(const Permit* permit, std::uint64_t size) {
  const std::lock_guard guard(mutex_);
  const std::uint64_t used = room_.meter.used_bytes();
  const bool is_open = permit != nullptr && permit->is_open();
  const RoomLease::Others& others = room_.others();
  if (is_open && queue_.totals().explorers > 0 && !queue_.may_take(*permit, size, supply()))
    return true;
  return (is_open ? queue_.room_for(*permit, size, used) : used + size) >
         less(room_.open_bytes(), others.leased - others.spare);
}

void Gate::adopt(Permit* permit, const void* key, std::uint64_t size) noexcept {
  Lock lock(mutex_);
  if (permit != nullptr && permit->is_open())
    queue_.count_held(*permit, static_cast<std::int64_t>(size));
  note_granted(permit, size);
  lock.unlock();
  Grant(*this, permit, size).keep(key, true);
}

// False if there is no memory to note it in.
bool Gate::hold(const void* key, const Holdings::Holding& holding) noexcept try {
  release(key, 0);  // Another thread may have freed a block just before it was adopted.
  Holdings::Holding& added = holdings_.by_key[key] = holding;
  if (added.request != nullptr) static_cast<Permit*>(added.request)->holdings_.push_back(added);
  has_holdings_.store(true, std::memory_order_relaxed);
  return true;
} catch (const std::bad_alloc&) {
  return false;
}

void Gate::release(const void* key, std::uint64_t size) {
  const auto found = holdings_.by_key.find(key);
  if (found == holdings_.by_key.end() || found->second.size <= size) return;
  Holdings::Holding& holding = found->second;
  const std::uint64_t bytes = std::exchange(holding.size, size) - size;
  if (holding.is_inherited) room_.inherited_bytes -= bytes;
  if (holding.is_spilled) {
    if (holding.is_linked()) holding.request->spilled -= bytes;
  } else {
    if (!holding.is_pooled) room_.meter.unpooled_bytes.fetch_sub(bytes, std::memory_order_relaxed);
    if (holding.is_linked()) queue_.count_held(*holding.request, -static_cast<std::int64_t>(bytes));
  }
  if (size == 0) holdings_.by_key.erase(found);
  has_holdings_.store(!holdings_.by_key.empty(), std::memory_order_relaxed);
}

void Gate::shrink(const void* key, std::uint64_t size) noexcept {
  if (!has_holdings_.load(std::memory_order_relaxed)) return;
  const std::lock_guard guard(mutex_);
  release(key, size);
}

void Gate::note_freed() noexcept {
  if (!stops_tensors()) return;
  const std::lock_guard guard(mutex_);
  if (queue_.has_waits()) decide(), set_ceiling();
}

void Gate::lower(Permit& permit, std::uint64_t bytes) noexcept {
  const std::lock_guard guard(mutex_);
  if (permit.is_open()) queue_.lower(permit, bytes);
  if (queue_.has_waits()) decide(), set_ceiling();
}

// ---- The watch ----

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
