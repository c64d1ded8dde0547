#include "admission/gate.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <boost/container/static_vector.hpp>

#include "base/host_pause.h"
#include "base/mallocs.h"
#include "base/units.h"
#include "memplan/trace.h"

namespace memplan::detail {
namespace {

using Answer = Wait::Answer;
using Reason = MemoryLimitError::Reason;

// Above any machine's memory, and safe to add up for any number of waits.
constexpr std::uint64_t max_asked_bytes = std::uint64_t{1} << 44;
// A tensor outside requests that is smaller than this needs only room that nobody holds. It may be
// made for a request by a thread that memplan cannot see, such as an intra-op thread.
constexpr std::uint64_t min_bytes_to_queue = 1 << 20;
// Threads keep MKL's buffers until the process has grown by one part in this many of the room.
constexpr std::uint64_t caches_share = 8;

constexpr Seconds stall_look_interval{0.05};
// Only the main thread handles the host's signals, and one that went to another wakes nobody.
constexpr Seconds signal_interval{0.1};
constexpr Seconds longest_sleep{3600};

class LooseTensor final : public Reservation {
 public:
  LooseTensor(QueuedKind& its_kind, std::uint64_t size) : Reservation(nullptr, its_kind) {
    demand = {.bytes = size, .least_bytes = size};
  }
  Estimate estimate(std::uint64_t /*room*/) override { return {demand}; }
  MemoryLimitError error_for(const Refusal& refusal) override {
    return refusal.error("a tensor of " + in_mebibytes(demand.bytes) + " outside any request", "");
  }
};

}  // namespace

// Those who have their answer. They are woken once the lock is let go.
struct Gate::Wakeups {
  static constexpr std::size_t capacity = 32;

  bool is_full() const { return signals.size() + callbacks.size() + 1 >= capacity; }
  void deliver(System& system) {
    for (const auto* signal : signals) system.wake(signal);
    for (const auto& callback : callbacks) callback();
    signals.clear();
    callbacks.clear();
  }

  boost::container::static_vector<const std::atomic<std::uint32_t>*, capacity> signals;
  boost::container::static_vector<std::function<void()>, capacity> callbacks;
};

// ---- Limits ----

Account::Account(Gate& its_gate, Limits its_limits)
    : gate(its_gate), limits(std::move(its_limits)) {
  turns.shares_cores = limits.cores_to_fill.has_value();
  gate.add(*this);
}

Account::~Account() {
  gate.remove(*this);
}

Gate::Gate(System& system, Pool& pool)
    : system_(system),
      ledger_(pool, [this] { start_again_in_child(); }),
      watch_(system, ledger_),
      thread_(system, [this] { return watch(); }, nullptr) {}

// A process stays in its service once it has joined, as its tensors may outlive its models.
void Gate::add(Account& account) {
  const Limits& limits = account.limits;
  const System::Accuracy accuracy = limits.memory_bytes ? system_.accuracy() : System::Accuracy{};
  if (limits.memory_bytes) Mallocs::keep_little_at_the_top();
  Lock lock(ledger_.mutex);
  if (limits.service_identity) {
    const auto needs_the_present_one = [&](const Account* other) {
      return other->limits.service_identity &&
             other->limits.service_identity != limits.service_identity;
    };
    if (std::ranges::any_of(accounts_, needs_the_present_one)) {
      throw Error("the models of one process must have the same service and container_memory");
    }
    while (is_joining_) {
      const Unlocked unlocked(lock);
      std::this_thread::yield();
    }
    if (!watch_.service || watch_.service->identity() != *limits.service_identity)
      join(lock, limits);
  }
  accounts_.push_back(&account);
  if (limits.memory_bytes) {
    writes_new_pages_.store(!accuracy.tells_unwritten_pages, std::memory_order_relaxed);
  }
  apply_limits();
}

void Gate::join(Lock& lock, const Limits& limits) {
  std::shared_ptr<Service> service = std::move(watch_.service);
  is_joining_ = true;
  try {
    const Unlocked unlocked(lock);
    if (const auto earlier = std::move(service)) earlier->leave();
    service = std::make_shared<Service>(limits, system_, ledger_);
  } catch (...) {
    is_joining_ = false;
    throw;
  }
  is_joining_ = false;
  watch_.service = std::move(service);
  is_ready_.store(false, std::memory_order_relaxed);
}

void Gate::remove(Account& account) {
  Lock lock(ledger_.mutex);
  std::erase(accounts_, &account);
  apply_limits();
  decide(lock);
}

void Gate::apply_limits() {
  std::array<std::optional<std::uint64_t>, 2> least;  // By Limits::is_share.
  for (const Account* account : accounts_) {
    const std::optional<std::uint64_t> bytes = account->limits.memory_bytes;
    std::optional<std::uint64_t>& known = least[account->limits.is_share ? 1 : 0];
    if (bytes) known = std::min(known.value_or(*bytes), *bytes);
  }
  if (!ledger_.budget.set_limits(least[0], least[1], 0)) return;
  has_limit_.store(least[0] || least[1], std::memory_order_relaxed);
  is_ready_.store(false, std::memory_order_relaxed);
  is_exhausted_ = false;
  served_.forget_largest();
  if (has_limit()) return;
  stops_tensors_.store(false, std::memory_order_relaxed);
  ledger_.set_ceiling(boundless_bytes);
  served_ = {};
}

// A run that goes on in the child finds its request ended, and takes its memory tensor by tensor.
void Gate::start_again_in_child() {
  forks_.fetch_add(1, std::memory_order_relaxed);
  ledger_.queue.clear();
  ledger_.holdings.inherit();
  ledger_.budget.set_inherited(ledger_.holdings.inherited_bytes());
  ledger_.granted_bytes = 0;
  ledger_.sole_request = nullptr;
  watch_.start_again_in_child();
  for (Account* account : accounts_) account->totals.queued = account->turns.taken = 0;
  loose_totals_.queued = 0;
  is_joining_ = false;
  is_ready_.store(false, std::memory_order_relaxed);
}

void Gate::make_ready() {
  thread_.start();
  measure_if_new();
}

void Gate::measure_if_new() {
  if (is_ready_.load(std::memory_order_acquire)) return;
  Lock lock(ledger_.mutex);
  const bool measures = has_limit() || watch_.service;
  lock.unlock();
  if (measures) watch_.measure_anew();
  if (has_limit()) watch_.shrink_pool();
  is_ready_.store(true, std::memory_order_release);
}

// Coroutines and other workers count on the thread while a request is open or waiting.
bool Gate::park() {
  Lock lock(ledger_.mutex);
  if (ledger_.queue.has_waits() || ledger_.queue.totals().admitted > 0) return false;
  ledger_.budget.look_at_others(system_.now());
  ledger_.budget.publish(ledger_.usage(system_.now()));
  lock.unlock();
  return thread_.park();
}

void Gate::publish_after_trim() {
  if (has_limit() && is_ready_.load(std::memory_order_acquire)) watch_.shrink_pool();
}

void Gate::leave_service() noexcept {
  Lock lock(ledger_.mutex);
  const std::shared_ptr<Service> service = watch_.service;
  lock.unlock();
  if (service) service->leave();
}

// ---- Answers ----

Refusal Gate::refusal_of(const Waiter& waiter, Answer answer, Seconds now) {
  Budget& budget = ledger_.budget;
  const Reservation& request = *waiter.reservation;
  const Supply supply = budget.supply(ledger_.usage(now));
  const std::uint64_t shown = waiter.purpose == Wait::Purpose::start
                                  ? request.demand.least_bytes
                                  : (request.is_admitted() ? request.held : 0) + waiter.size;
  const std::uint64_t kept = less(supply.used, ledger_.queue.totals().held);
  Refusal refusal{.answer = answer,
                  .needed_bytes = std::max(shown, request.likely_bytes_),
                  .needs_more = request.account != nullptr && shown > request.likely_bytes_,
                  .reached_bytes = waiter.purpose == Wait::Purpose::growth ? shown : 0,
                  .available_bytes = static_cast<std::uint64_t>(
                      std::max<std::int64_t>(ledger_.queue.free_bytes(supply), 0)),
                  .limit_bytes = budget.limit_bytes(),
                  .is_service_limit = budget.is_service_limit(),
                  .overhead_bytes = budget.overhead_bytes(),
                  .kept_bytes = kept + supply.idle_elsewhere,
                  .max_wait = max_wait_of(waiter)};
  if (answer != Answer::no_room) return refusal;

  const bool is_idle = ledger_.queue.totals().admitted + supply.elsewhere.admitted ==
                       (request.is_admitted() ? 1 : 0);
  if (is_idle && watch_.is_final(now)) budget.lower_hopes();
  refusal.available_bytes =
      less(is_idle ? budget.open_room() : budget.best_room(), refusal.kept_bytes);
  // One as large as this has been served, so whatever is in its way may go again.
  const bool may_fit_later = refusal.needed_bytes <= served_.largest_bytes() ||
                             refusal.needed_bytes + waiter.own_bytes <= budget.best_room();
  if ((is_idle || is_exhausted_) && refusal.available_bytes < served_.ordinary_bytes()) {
    refusal.reason = Reason::exhausted;
    is_exhausted_ = true;
  } else if (!may_fit_later) {
    refusal.reason = Reason::too_large;
  }
  return refusal;
}

WaitTotals& Gate::totals_of(const Waiter& waiter) {
  return waiter.account != nullptr ? waiter.account->totals : loose_totals_;
}

Seconds Gate::max_wait_of(const Waiter& waiter) const {
  if (waiter.account != nullptr) return waiter.account->limits.max_wait;
  Seconds least = Seconds::max();
  for (const Account* account : accounts_) {
    if (account->limits.memory_bytes) least = std::min(least, account->limits.max_wait);
  }
  return least;
}

void Gate::note_queued(Waiter& waiter, Seconds now) {
  waiter.is_queued = true;
  totals_of(waiter).note_queued();
  const Turns* const turns = waiter.kind->turns;
  // One that wants the room to itself asks for more than any limit, and is promised that.
  const std::int64_t free = ledger_.queue.free_bytes(ledger_.budget.supply(ledger_.usage(now)));
  const std::uint64_t lack =
      less(std::min(waiter.asked, ledger_.budget.best_room()), std::max<std::int64_t>(free, 0));
  if (waiter.purpose != Wait::Purpose::growth && turns != nullptr && turns->most > 0 &&
      (turns->taken >= turns->most || !has_limit())) {
    waiter.cause = &Shortfall::for_turns;
  } else if (waiter.purpose == Wait::Purpose::start && waiter.ticket->demand.explores) {
    waiter.cause = &Shortfall::for_explorer;
  } else {
    waiter.cause = &Shortfall::for_memory;
    waiter.limit_needed = ledger_.budget.limit_bytes() + lack;
  }
}

void Gate::note_end_of_wait(Waiter& waiter, Seconds now) {
  Reservation& request = *waiter.reservation;
  request.waited_ += totals_of(waiter).note_end(waiter, request.likely_bytes_, now);
}

void Gate::note_admitted(Reservation& reservation) {
  if (reservation.account == nullptr) return;
  if (reservation.loop_thread_ != 0) {
    ledger_.holdings.give_to(reservation.loop_thread_, {.requests = 1});
  }
  ledger_.sole_request = ledger_.queue.totals().admitted == 1 ? &reservation : nullptr;
  ledger_.watches_sole_closely = false;
  ledger_.outside_peak = reservation.outside_at_start_ = ledger_.budget.outside_bytes();
}

void Gate::conclude(Waiter& waiter, Seconds now, Wakeups& wakeups) {
  if (waiter.answer != Answer::granted) {
    if (!waiter.is_optional) waiter.refusal = refusal_of(waiter, waiter.answer, now);
  } else if (waiter.purpose == Wait::Purpose::start) {
    note_admitted(*waiter.reservation);
  }
  const bool was_queued = waiter.is_queued;
  note_end_of_wait(waiter, now);
  waiter.signal.store(1, std::memory_order_relaxed);
  if (!was_queued) return;
  if (waiter.on_answer) {
    wakeups.callbacks.push_back(std::exchange(waiter.on_answer, nullptr));
  } else {
    wakeups.signals.push_back(&waiter.signal);
  }
}

// The estimate takes other locks. Meanwhile another thread may answer the wait, or revise it too.
void Gate::revise(Lock& lock, Waiter& waiter, Wakeups& wakeups) {
  std::shared_ptr<Reservation> request = waiter.reservation->weak_from_this().lock();
  if (!request) return ledger_.queue.revise(waiter, waiter.ticket->demand);
  Reservation::Estimate estimate{request->demand, request->likely_bytes_};
  const std::uint64_t room = ledger_.budget.best_room();
  try {
    const Unlocked unlocked(lock);
    wakeups.deliver(system_);
    estimate = request->estimate(room);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the old estimate stands.
  }
  if (waiter.by_arrival.is_linked()) {
    request->likely_bytes_ = estimate.likely_bytes;
    ledger_.queue.revise(waiter, estimate.demand);
    const Seconds now = system_.now();
    if (watch_.is_final(now) && ledger_.budget.is_current() &&
        std::max<std::uint64_t>(estimate.demand.least_bytes, 1) > room) {
      ledger_.queue.withdraw(waiter);
      waiter.answer = Answer::no_room;
      conclude(waiter, now, wakeups);
    }
  }
  const Unlocked unlocked(lock);
  request.reset();
}

// It may let go of the lock for a while.
void Gate::decide(Lock& lock, bool looks_for_stalls) noexcept {
  Queue& queue = ledger_.queue;
  Wakeups wakeups;
  for (bool has_more = true; has_more;) {
    const Seconds now = system_.now();
    Wait* wait = nullptr;
    if (queue.has_waits() || looks_for_stalls) {
      Supply supply = ledger_.budget.supply_for_decisions(ledger_.usage(now));
      supply.is_final =
          !has_limit() || (watch_.is_final(now) && !ledger_.budget.awaits_pages(supply));
      while (!wakeups.is_full()) {
        wait = queue.decide(supply);
        if (wait == nullptr && looks_for_stalls) wait = queue.look_for_stalls(supply);
        if (wait == nullptr || wait->answer == Answer::pending) break;
        conclude(static_cast<Waiter&>(*std::exchange(wait, nullptr)), now, wakeups);
      }
    }
    ledger_.budget.publish(ledger_.usage(now));
    if (has_limit()) ledger_.set_ceiling(ledger_.budget.ceiling(ledger_.usage(now)));
    has_waits_.store(queue.has_waits(), std::memory_order_relaxed);
    has_more = wait != nullptr || wakeups.is_full();
    if (wait != nullptr) revise(lock, static_cast<Waiter&>(*wait), wakeups);
    if (wakeups.signals.empty() && wakeups.callbacks.empty()) continue;
    const Unlocked unlocked(lock);
    wakeups.deliver(system_);
  }
}

// ---- Questions ----

// It may let go of the lock for a while.
bool Gate::is_hopeless(Lock& lock, std::uint64_t bytes) {
  if (!has_limit() || bytes <= ledger_.budget.best_room()) return false;
  if (bytes <= ledger_.budget.limit_bytes() && !watch_.is_final(system_.now())) {
    const Unlocked unlocked(lock);
    watch_.tidy();
  }
  ledger_.budget.supply(ledger_.usage(system_.now()));
  return has_limit() && (bytes > ledger_.budget.limit_bytes() ||
                         (bytes > ledger_.budget.best_room() && ledger_.budget.is_current()));
}

void Gate::refuse_at_once(Lock& lock, Waiter& waiter) {
  const Seconds now = system_.now();
  waiter.answer = Answer::no_room;
  waiter.own_bytes = ledger_.holdings.of(system_.thread_id()).bytes;
  waiter.refusal = refusal_of(waiter, waiter.answer, now);
  note_end_of_wait(waiter, now);
  lock.unlock();
  throw waiter.reservation->error_for(waiter.refusal);
}

// True if it has its answer. If not, it is in the queue.
bool Gate::ask(Lock& lock, Waiter& waiter) {
  const Seconds now = system_.now();
  const Seconds left = max_wait_of(waiter) - waiter.reservation->waited_;
  waiter.deadline = left < longest_sleep * longest_sleep.count() ? now + left : Seconds::max();
  if (!waiter.on_answer) {
    const Holdings::Thread thread = ledger_.holdings.of(system_.thread_id());
    waiter.own_bytes = thread.bytes;
    // Its own request is counted as blocked already.
    const bool is_among_them = waiter.purpose != Wait::Purpose::start &&
                               waiter.reservation->loop_thread_ == system_.thread_id();
    waiter.requests_held_up = less(thread.requests, is_among_them ? 1 : 0);
  }
  waiter.signal.store(0, std::memory_order_relaxed);
  watch_.note_activity(now);
  ledger_.queue.add(waiter, now);
  decide(lock);
  if (waiter.answer == Answer::pending && left <= Seconds(0) && !waiter.on_answer) {
    lock.unlock();
    watch();
    lock.lock();
  }
  if (waiter.answer == Answer::pending) note_queued(waiter, now);
  const bool is_answered = waiter.answer != Answer::pending;
  wake_watch_if_late(lock);
  return is_answered;
}

void Gate::wake_watch_if_late(Lock& lock) {
  const Seconds now = system_.now();
  const Seconds due = std::min(now + time_to_next_watch(now), ledger_.queue.next_deadline());
  if (due >= next_watch_) return;
  next_watch_ = due;
  const Unlocked unlocked(lock);
  thread_.wake();
}

void Gate::await(Lock& lock, Waiter& waiter) {
  if (waiter.answer != Answer::pending) return;
  bool is_interrupted = false;
  {
    const Unlocked unlocked(lock);
    const HostPause pause;
    const bool handles_signals = syscall(SYS_gettid) == getpid();
    while (waiter.signal.load(std::memory_order_relaxed) == 0 && !is_interrupted) {
      // Where the system gives no thread, those who wait do its work.
      const Seconds longest = thread_.is_running() ? longest_sleep : watch();
      system_.sleep(waiter.signal, 0,
                    handles_signals ? std::min(longest, signal_interval) : longest);
      is_interrupted = handles_signals && pause.is_interrupted();
    }
  }
  if (!is_interrupted) return;
  if (waiter.answer == Answer::pending) {
    ledger_.queue.withdraw(waiter);
    note_end_of_wait(waiter, system_.now());
  } else if (waiter.answer == Answer::granted && waiter.purpose == Wait::Purpose::turn) {
    --waiter.kind->turns->taken;
  }
  decide(lock);
  throw Interrupted();
}

void Gate::throw_if_refused(Lock& lock, Waiter& waiter) {
  if (waiter.answer == Answer::granted) return;
  lock.unlock();
  throw waiter.reservation->error_for(waiter.refusal);
}

bool Gate::ask_to_start(Lock& lock, Reservation& reservation) {
  Waiter& waiter = reservation.start_;
  waiter.ticket = waiter.reservation = &reservation;
  reservation.thread_ = system_.thread_id();
  waiter.account = reservation.account;
  waiter.kind = reservation.kind;
  waiter.version = reservation.kind->version;
  if (has_limit()) {
    if (!stops_tensors()) stops_tensors_.store(true, std::memory_order_relaxed);
    ledger_.budget.supply(ledger_.usage(system_.now()));
    const std::uint64_t room = ledger_.budget.best_room();
    lock.unlock();
    const Reservation::Estimate estimate = reservation.estimate(room);
    lock.lock();
    reservation.demand = estimate.demand;
    reservation.likely_bytes_ = estimate.likely_bytes;
    if (is_hopeless(lock, std::max<std::uint64_t>(estimate.demand.least_bytes, 1))) {
      refuse_at_once(lock, waiter);
    }
  }
  return ask(lock, waiter);
}

void Gate::enter(Reservation& reservation, int threads) {
  make_ready();
  Lock lock(ledger_.mutex);
  if (reservation.kind->turns != nullptr) {
    reservation.kind->turns->most = reservation.account->limits.max_runs(threads);
  }
  ask_to_start(lock, reservation);
  await(lock, reservation.start_);
  throw_if_refused(lock, reservation.start_);
}

bool Gate::enter_later(Reservation& reservation, std::function<void()> on_answer) {
  make_ready();
  Lock lock(ledger_.mutex);
  reservation.loop_thread_ = system_.thread_id();
  reservation.start_.on_answer = std::move(on_answer);
  return ask_to_start(lock, reservation);
}

void Gate::check_answer(Reservation& reservation) {
  Lock lock(ledger_.mutex);
  throw_if_refused(lock, reservation.start_);
}

std::optional<std::uint64_t> Gate::begin_measuring(Reservation& reservation) {
  Lock lock(ledger_.mutex);
  if (ledger_.sole_request != &reservation) return {};
  lock.unlock();
  const std::uint64_t level = watch_.trim();
  lock.lock();
  if (ledger_.sole_request != &reservation) return {};
  ledger_.outside_peak = reservation.outside_at_start_ = level;
  ledger_.watches_sole_closely = reservation.started_trimmed_ = true;
  wake_watch_if_late(lock);
  return level;
}

void Gate::refuse_if_hopeless(Reservation& reservation) {
  const Reservation::Estimate estimate = reservation.estimate(room());
  Lock lock(ledger_.mutex);
  if (!is_hopeless(lock, estimate.demand.least_bytes)) return;
  reservation.likely_bytes_ = estimate.likely_bytes;
  reservation.demand.least_bytes = estimate.demand.least_bytes;
  refuse_at_once(lock, reservation.start_);
}

std::optional<Gate::Departure> Gate::departure_of(const Reservation& reservation) const {
  const std::lock_guard guard(ledger_.mutex);
  if (!reservation.is_admitted()) return {};
  if (ledger_.sole_request != &reservation) return Departure{reservation.peak_bytes_};
  return Departure{
      reservation.peak_bytes_,
      {{reservation.outside_at_start_, ledger_.outside_peak, reservation.started_trimmed_}}};
}

// A thread's buffers can only be freed by itself, and it may not be back for long.
bool Gate::should_trim_thread_caches(const Account& account) const {
  const Budget& budget = ledger_.budget;
  if (!has_limit()) return account.totals.queued > ledger_.queue.totals().admitted;
  return less(budget.best_room(), budget.open_room()) > budget.best_room() / caches_share;
}

void Gate::leave(Reservation& reservation, bool completed) noexcept {
  const Seconds now = system_.now();
  Queue& queue = ledger_.queue;
  Lock lock(ledger_.mutex);
  if (Waiter& start = reservation.start_; start.by_arrival.is_linked()) {
    queue.withdraw(start);
    note_end_of_wait(start, now);
    decide(lock);
  }
  // Its other threads go on as if they were outside any request.
  while (Wait* const wait = reservation.is_admitted() ? queue.wait_of(reservation) : nullptr) {
    Wakeups wakeups;
    queue.withdraw(*wait);
    wait->answer = Answer::granted;
    if (wait->purpose == Wait::Purpose::turn) ++wait->kind->turns->taken;
    conclude(static_cast<Waiter&>(*wait), now, wakeups);
    const Unlocked unlocked(lock);
    wakeups.deliver(system_);
  }
  if (!reservation.is_admitted()) return;

  const Demand& demand = reservation.demand;
  if (reservation.is_explorer || reservation.started_trimmed_ ||
      reservation.peak_bytes_ > demand.bytes || reservation.peak_bytes_ < demand.bytes / 2) {
    ++reservation.kind->version;
  }
  if (ledger_.sole_request == &reservation) ledger_.sole_request = nullptr;
  if (completed) {
    is_exhausted_ = false;
    served_.note(reservation.peak_bytes_);
  }
  ledger_.holdings.pass_to_thread(reservation.holdings_, system_.thread_id());
  if (reservation.loop_thread_ != 0) {
    ledger_.holdings.take_from(reservation.loop_thread_, {.requests = 1});
  }
  queue.leave(reservation, now);
  ledger_.budget.note_spare_pages();
  watch_.note_activity(now);
  if (demand.heap_bytes > 2 * request_margin_bytes) watch_.note_freed_heap();
  const bool trims = should_trim_thread_caches(*reservation.account);
  decide(lock);
  lock.unlock();
  if (trims) system_.trim_thread_caches();
}

bool Gate::begin_run(Reservation& reservation, Account& model, QueuedKind* turn_kind, int threads) {
  reservation.has_moved.store(true, std::memory_order_relaxed);
  Lock lock(ledger_.mutex);
  if (reservation.is_admitted() && turn_kind != nullptr) {
    model.turns.most = model.limits.max_runs(threads);
    Waiter waiter{{.ticket = &reservation, .kind = turn_kind, .purpose = Wait::Purpose::turn},
                  &reservation,
                  &model};
    ask(lock, waiter);
    await(lock, waiter);
    throw_if_refused(lock, waiter);
    if (!reservation.is_admitted()) --model.turns.taken;
  }
  if (reservation.is_admitted()) ledger_.queue.count_working_runs(reservation, +1);
  return reservation.is_admitted();
}

void Gate::end_run(Reservation& reservation, QueuedKind* turn_kind) noexcept {
  Lock lock(ledger_.mutex);
  if (turn_kind != nullptr && turn_kind->turns->taken > 0) --turn_kind->turns->taken;
  if (reservation.is_admitted()) ledger_.queue.count_working_runs(reservation, -1);
  if (ledger_.queue.has_waits()) decide(lock);
  // If the request ends on this thread, that is soon enough.
  const bool trims =
      reservation.thread_ != system_.thread_id() && should_trim_thread_caches(*reservation.account);
  lock.unlock();
  if (trims) system_.trim_thread_caches();
}

// ---- Memory ----

Grant Gate::grant(Reservation* reservation, std::uint64_t size, Seconds now) {
  if (!ledger_.budget.try_to_hold(ledger_.usage(now).used_bytes + size, ledger_.usage(now)))
    return {};
  Grant granted = note_granted(reservation, size);
  ledger_.set_ceiling(ledger_.budget.ceiling(ledger_.usage(now)));
  return granted;
}

Grant Gate::note_granted(Reservation* reservation, std::uint64_t size) {
  if (reservation != nullptr) {
    ledger_.queue.hold(*reservation, size);
    reservation->peak_bytes_ = std::max(reservation->peak_bytes_, reservation->held);
  }
  ledger_.granted_bytes += size;
  ledger_.granted_ever += size;
  Grant granted;
  granted.gate_ = this;
  granted.reservation_ = reservation;
  granted.size_ = size;
  return granted;
}

// It is a request that ends as soon as it has its memory.
Grant Gate::take_outside_requests(Lock& lock, std::uint64_t size, bool is_optional) {
  if (size < min_bytes_to_queue) {
    if (Grant granted = grant(nullptr, size, system_.now())) return granted;
  }
  for (Seconds waited{0};;) {
    LooseTensor tensor(loose_tensors_, size);
    Waiter& waiter = tensor.start_;
    waiter.ticket = waiter.reservation = &tensor;
    waiter.kind = &loose_tensors_;
    waiter.is_optional = is_optional;
    tensor.waited_ = waited;
    const auto leave = [&] {
      if (tensor.is_admitted()) ledger_.queue.leave(tensor, system_.now());
      decide(lock);
    };
    if (is_hopeless(lock, size))
      return is_optional ? Grant() : (refuse_at_once(lock, waiter), Grant());
    ask(lock, waiter);
    try {
      await(lock, waiter);
    } catch (const Interrupted&) {
      leave();
      throw;
    }
    if (is_optional && waiter.answer != Answer::granted) return {};
    throw_if_refused(lock, waiter);
    Grant granted = grant(nullptr, size, system_.now());
    leave();
    if (granted) return granted;
    waited = tensor.waited_;
  }
}

Grant Gate::take(const Asker& asker, std::uint64_t size) {
  size = round_up(std::min(size, max_asked_bytes), slot_alignment);
  make_ready();
  if (size >= min_bytes_to_queue) watch_.glance();
  Reservation* const request = asker.reservation;
  if (request != nullptr) request->has_moved.store(true, std::memory_order_relaxed);
  Lock lock(ledger_.mutex);
  while (request != nullptr && request->is_admitted()) {
    if (request->held + size <= request->granted) {
      if (Grant granted = grant(request, size, system_.now())) return granted;
    }
    Waiter waiter{{.ticket = request,
                   .kind = request->kind,
                   .purpose = Wait::Purpose::growth,
                   .size = size,
                   .is_in_run = asker.is_inner_run,
                   .is_optional = asker.is_optional},
                  request,
                  request->account};
    // What its other runs hold may yet be freed.
    const bool is_alone = request->working_runs <= (asker.is_inner_run ? 1 : 0);
    if (is_hopeless(lock, size + (is_alone ? request->held : 0))) {
      return asker.is_optional ? Grant() : (refuse_at_once(lock, waiter), Grant());
    }
    if (!request->is_admitted()) break;
    ask(lock, waiter);
    await(lock, waiter);
    if (asker.is_optional && waiter.answer != Answer::granted) return {};
    throw_if_refused(lock, waiter);
  }
  return take_outside_requests(lock, size, asker.is_optional);
}

bool Gate::is_short_of(const Reservation* reservation, std::uint64_t size) {
  const std::lock_guard guard(ledger_.mutex);
  const Supply supply = ledger_.budget.supply(ledger_.usage(system_.now()));
  const bool is_admitted = reservation != nullptr && reservation->is_admitted();
  const std::uint64_t beyond =
      less(size, is_admitted ? less(reservation->granted, reservation->held) : 0);
  return size > less(supply.room + ledger_.budget.others().spare_bytes, supply.used) ||
         (beyond > 0 && static_cast<std::int64_t>(beyond) > ledger_.queue.free_bytes(supply));
}

void Gate::adopt(Reservation* reservation, const void* key, std::uint64_t size) noexcept {
  Lock lock(ledger_.mutex);
  const bool is_admitted = reservation != nullptr && reservation->is_admitted();
  Grant counted = note_granted(is_admitted ? reservation : nullptr, size);
  lock.unlock();
  counted.keep(key, true);
}

void Gate::shrink(const void* key, std::uint64_t size) noexcept {
  if (ledger_.holdings.empty()) return;
  const std::lock_guard guard(ledger_.mutex);
  const auto [ticket, bytes] = ledger_.holdings.shrink(key, size);
  ledger_.budget.set_inherited(ledger_.holdings.inherited_bytes());
  ledger_.budget.note_spare_pages();
  if (ticket == nullptr) return;
  ledger_.queue.release(*ticket, bytes);
  ticket->has_moved.store(true, std::memory_order_relaxed);
}

void Gate::note_freed() noexcept {
  if (!has_waits_.load(std::memory_order_relaxed)) return;
  Lock lock(ledger_.mutex);
  decide(lock);
}

void Gate::lower(Reservation& reservation, std::uint64_t bytes) noexcept {
  Lock lock(ledger_.mutex);
  if (reservation.is_admitted()) ledger_.queue.lower(reservation, bytes);
  decide(lock);
}

// ---- The watch, and reports ----

Seconds Gate::time_to_next_watch(Seconds now) const {
  if (has_limit()) return watch_.time_between_looks(now);
  if (ledger_.queue.has_waits()) return stall_look_interval;
  return watch_.service ? WorkerTable::silence_of_stopped / 4 : longest_sleep;
}

Seconds Gate::watch() noexcept try {
  measure_if_new();  // The limits of an idle worker may change too.
  Lock lock(ledger_.mutex);
  const bool measures = has_limit() || watch_.service;
  lock.unlock();
  if (measures) watch_.look();
  const Seconds now = system_.now();
  lock.lock();
  const bool looks_for_stalls = now >= next_stall_look_;
  if (looks_for_stalls) next_stall_look_ = now + stall_look_interval;
  decide(lock, looks_for_stalls);
  if (has_limit() && ledger_.queue.wants_final_supply() && !watch_.is_final(system_.now())) {
    lock.unlock();
    watch_.tidy();
    lock.lock();
    decide(lock);
  }
  const Seconds later = system_.now();
  const Seconds until_deadline = std::max(ledger_.queue.next_deadline() - later, Seconds(0.001));
  const Seconds until_due = std::min(time_to_next_watch(later), until_deadline);
  next_watch_ = later + until_due;
  return until_due;
} catch (const std::exception&) {
  return stall_look_interval;
}

std::uint64_t Gate::room() {
  if (!has_limit()) return boundless_bytes;
  make_ready();
  const std::lock_guard guard(ledger_.mutex);
  const Supply supply = ledger_.budget.supply(ledger_.usage(system_.now()));
  return less(ledger_.budget.best_room(),
              less(supply.used, ledger_.queue.totals().held) + supply.idle_elsewhere);
}

std::uint64_t Gate::bytes_outside_requests() {
  const std::lock_guard guard(ledger_.mutex);
  return less(ledger_.usage(system_.now()).used_bytes, ledger_.queue.totals().held);
}

// While requests are open, the heap may be theirs, so only a refusal shows that it is not.
bool Gate::can_serve() {
  if (!has_limit()) return true;
  make_ready();
  const auto has_room = [&] {
    const std::lock_guard guard(ledger_.mutex);
    const Supply supply = ledger_.budget.supply(ledger_.usage(system_.now()));
    const Queue::Totals& totals = ledger_.queue.totals();
    const bool is_idle = totals.admitted + supply.elsewhere.admitted == 0;
    const bool fits =
        less(supply.whole_room, less(supply.used, totals.held)) >= served_.ordinary_bytes();
    if (fits || is_idle) is_exhausted_ = !fits;
    return !is_exhausted_;
  };
  watch_.look();
  return has_room() || (watch_.tidy(), has_room());
}

void Gate::describe(const Account& account, Stats& stats) {
  const bool is_ready = is_ready_.load(std::memory_order_acquire);
  if (has_limit()) is_ready ? watch_.glance() : watch_.sample();
  const std::lock_guard guard(ledger_.mutex);
  account.totals.add_to(stats);
  if (counts_loose_tensors(account)) loose_totals_.add_to(stats);
  Budget& budget = ledger_.budget;
  if (watch_.service) stats.service_workers = 1 + budget.others().workers;
  if (!has_limit()) return;
  const Supply supply = budget.supply(ledger_.usage(system_.now()));
  stats.limit_bytes = budget.limit_bytes();
  stats.headroom_bytes = less(supply.room + budget.others().spare_bytes, supply.used);
  if (!budget.has_service_limit()) return;
  stats.service_bytes = budget.service_bytes();
  stats.service_peak_bytes = std::max(budget.service_peak_bytes(), stats.service_bytes);
}

// They belong to no model, so they count for the first that has a limit.
bool Gate::counts_loose_tensors(const Account& account) const {
  const auto first = std::ranges::find_if(
      accounts_, [](const Account* each) { return each->limits.memory_bytes.has_value(); });
  return first != accounts_.end() && *first == &account;
}

std::optional<Shortfall> Gate::shortfall(const Account& account) {
  const Seconds now = system_.now();
  const std::lock_guard guard(ledger_.mutex);
  std::optional<Shortfall> found;
  if (account.totals.shortfall.is_notable(now)) {
    found = account.totals.shortfall;
  } else if (counts_loose_tensors(account) && loose_totals_.shortfall.is_notable(now)) {
    found = loose_totals_.shortfall;
  }
  if (found) found->is_exhausted = is_exhausted_;
  return found;
}

std::optional<std::filesystem::path> Gate::service_folder() {
  const std::lock_guard guard(ledger_.mutex);
  return watch_.service ? std::optional(watch_.service->folder()) : std::nullopt;
}

}  // namespace memplan::detail
