#include "limit/gate.h"

#include <algorithm>

namespace memplan::detail {
namespace {

// A run lowers its top without a word, so the first claim that lacks memory looks this often. The
// others are woken, and tick only to see signals and new predictions.
constexpr Seconds poll_interval{0.001};
constexpr Seconds tick_interval{0.1};

// For what the process takes between two samples, and what the pool's huge pages round up.
constexpr std::uint64_t process_margin_bytes = 4 << 20;
constexpr std::uint64_t process_margin_share = 64;

// Threads keep MKL's buffers until the process has grown by one part in this many of the room.
constexpr std::uint64_t caches_share = 8;

// A shortfall is forgotten after this long without another. A few waits are what a limit is for.
constexpr Seconds shortfall_lifetime{300};
constexpr std::uint64_t min_waits_in_shortfall = 16;

constexpr std::uint64_t boundless_room = UINT64_MAX / 2;

// As the gate last knew it. A child of fork() needs it to tell which claims are its own.
constinit thread_local System::ThreadId this_thread = 0;

}  // namespace

Gate::Member::Member(Gate& gate, const Limits& its_limits) : limits(its_limits), gate_(gate) {
  if (!limits.memory_bytes) return;
  const std::lock_guard guard(gate_.mutex_);
  gate_.limits_.insert(*limits.memory_bytes);
  gate_.note_limits();
}

Gate::Member::~Member() {
  if (!limits.memory_bytes) return;
  const std::lock_guard guard(gate_.mutex_);
  gate_.limits_.erase(gate_.limits_.find(*limits.memory_bytes));
  gate_.note_limits();
}

void Gate::Member::describe(Stats& stats) const {
  gate_.measure_for(0);
  const std::lock_guard guard(gate_.mutex_);
  stats.waits = waits_;
  stats.wait_seconds = waited_.count();
  stats.refusals = refusals_;
  stats.queue_length = queued_;
  stats.queue_peak_length = most_queued_;
  stats.limit_bytes = gate_.limits_.empty() ? 0 : *gate_.limits_.begin();
  if (gate_.limits_.empty()) return;
  stats.headroom_bytes =
      less(gate_.room_beside(gate_.outside_.bytes()),
           gate_.pool_.used_bytes() + gate_.unpooled_.load(std::memory_order_relaxed));
}

std::optional<Gate::Shortfall> Gate::Member::shortfall() const {
  const Seconds now = gate_.system_.now();
  const std::lock_guard guard(gate_.mutex_);
  const bool is_notable = shortfall_.refusals > 0 || shortfall_.waits >= min_waits_in_shortfall;
  if (!is_notable || now > shortfall_.latest + shortfall_lifetime) return {};
  return shortfall_;
}

Gate::Gate(System& system, Pool& pool) : system_(system), pool_(pool) {}

void Gate::note_limits() {
  has_limit_.store(!limits_.empty(), std::memory_order_relaxed);
  measured_exactly_at_.store(Seconds::min(), std::memory_order_relaxed);
  if (!limits_.empty()) return;
  outside_ = {};
  ceiling_.store(UINT64_MAX, std::memory_order_relaxed);
}

std::uint64_t Gate::room_beside(std::uint64_t outside) const {
  if (limits_.empty()) return boundless_room;
  const std::uint64_t limit = *limits_.begin();
  return less(limit, outside + process_margin_bytes + limit / process_margin_share);
}

// It takes the lock and leaves it. True if `own` has its answer.
bool Gate::decide(Lock& lock, const Ticket* own, bool is_final) noexcept {
  const std::uint64_t unpooled = unpooled_.load(std::memory_order_relaxed);
  supply_.room = room_beside(outside_.bytes());
  supply_.best_room = room_beside(outside_.floor());
  supply_.used = pool_.used_bytes() + unpooled;
  supply_.is_final = is_final;
  forget_old_stalls();
  queue_.decide(supply_);
  if (!limits_.empty()) {
    ceiling_.store(less(supply_.room, unpooled + Queue::run_margin * queue_.running().size()),
                   std::memory_order_relaxed);
  }
  std::uint64_t load = supply_.used;
  for (const Claim& claim : queue_.running()) load += claim.size + Queue::run_margin;
  spare_.store(queue_.short_of_memory() != nullptr ? 0 : less(supply_.room / 2, load),
               std::memory_order_relaxed);
  Claim* const poller = queue_.short_of_memory();
  if (poller != nullptr && poller->demand.is_known) {
    static_cast<Ticket&>(*poller).load_when_short_ = load;
  }
  const std::uint64_t number = poller != nullptr ? poller->number : 0;
  if (std::exchange(poller_, number) != number && poller != nullptr)
    signal(static_cast<Ticket&>(*poller));

  const bool is_answered = own != nullptr && !own->is_pending();
  const auto to_wake = std::exchange(to_wake_, {});
  lock.unlock();
  for (const auto* signals : to_wake) system_.wake(signals);
  return is_answered;
}

void Gate::signal(Ticket& ticket) {
  ticket.signals_.fetch_add(1, std::memory_order_relaxed);
  if (ticket.thread != this_thread && to_wake_.size() < max_woken_at_once)
    to_wake_.push_back(&ticket.signals_);
}

void Gate::answer(Ticket& ticket) {
  ticket.verdict_ = {ticket.refusal, limits_.empty() ? 0 : *limits_.begin(), outside_.bytes(),
                     supply_.used, ticket.size};
  if (ticket.refusal != Refusal::none) ++member_of(ticket).refusals_;
  if (ticket.refusal == Refusal::no_room && queue_.running().empty()) outside_.raise_floor();
  note_shortfall(ticket);
  end_wait(ticket, supply_.now);
  signal(ticket);
}

void Gate::note_shortfall(Ticket& ticket) {
  const std::optional<std::uint64_t> load = std::exchange(ticket.load_when_short_, std::nullopt);
  const bool is_refused = ticket.refusal != Refusal::none;
  const bool is_too_large = is_refused && ticket.refusal != Refusal::timed_out;
  if (limits_.empty() || !(is_too_large || (load && (is_refused || ticket.waiting_since_)))) return;
  Shortfall& shortfall = member_of(ticket).shortfall_;
  if (supply_.now > shortfall.latest + shortfall_lifetime) shortfall = {};
  shortfall.latest = supply_.now;
  ++(is_refused ? shortfall.refusals : shortfall.waits);
  const std::uint64_t needed = outside_.bytes() + process_margin_bytes + Queue::run_margin +
                               load.value_or(supply_.used) + ticket.demand.bytes;
  shortfall.demand_bytes =
      std::max(shortfall.demand_bytes, ticket.demand.bytes + (is_refused ? ticket.size : 0));
  shortfall.limit_needed =
      std::max(shortfall.limit_needed, needed + needed / (process_margin_share - 1));
}

void Gate::end_wait(Ticket& ticket, Seconds now) {
  const std::optional<Seconds> since = std::exchange(ticket.waiting_since_, std::nullopt);
  if (!since) return;
  member_of(ticket).waited_ += std::max(now - *since, Seconds(0));
  --member_of(ticket).queued_;
}

bool Gate::enter(Ticket& ticket, Member& member, const Demand& demand, int threads) {
  ticket.tenant = &member;
  ticket.thread = this_thread = system_.thread_id();
  ticket.max_runs = member.limits.max_runs(threads);
  return ask(ticket, demand, &Queue::add);
}

bool Gate::ask_for(Ticket& ticket, std::uint64_t bytes) {
  return ask(ticket, {bytes, bytes}, &Queue::ask_again);
}

bool Gate::ask(Ticket& ticket, const Demand& demand, void (Queue::*join)(Claim&)) {
  measure_for(demand.is_known ? demand.bytes : UINT64_MAX);
  const Seconds now = system_.now();
  Lock lock(mutex_);
  supply_.now = now;
  ticket.deadline = now + member_of(ticket).limits.max_wait;
  ticket.demand = demand;
  (queue_.*join)(ticket);
  return decide(lock, &ticket, false);
}

bool Gate::wait(Ticket& ticket, const Demand& demand) {
  make_room_for(demand);
  look_for_stalls();
  const Seconds now = system_.now();
  Lock lock(mutex_);
  supply_.now = now;
  if (ticket.is_pending()) ticket.demand = demand;
  const bool is_final = !is_trimming_;
  if (decide(lock, &ticket, is_final)) return true;

  lock.lock();
  if (!ticket.is_pending()) return true;
  const bool is_first_sleep = !ticket.waiting_since_;
  if (is_first_sleep) {
    Member& member = member_of(ticket);
    ticket.waiting_since_ = now;
    ++member.waits_;
    member.most_queued_ = std::max(member.most_queued_, ++member.queued_);
  }
  const Seconds interval = poller_ == ticket.number || !is_final ? poll_interval : tick_interval;
  const std::uint32_t signals = ticket.signals_.load(std::memory_order_relaxed);
  lock.unlock();
  system_.sleep(ticket.signals_, signals,
                is_final ? std::clamp(ticket.deadline - now, Seconds(0), interval) : interval);
  lock.lock();
  return !ticket.is_pending();
}

void Gate::withdraw(Ticket& ticket) noexcept {
  const Seconds now = system_.now();
  Lock lock(mutex_);
  supply_.now = now;
  if (ticket.is_pending()) queue_.withdraw(ticket);
  end_wait(ticket, now);
  decide(lock, nullptr, false);
}

void Gate::leave(Ticket& ticket) noexcept {
  measure_for(0);
  const Seconds now = system_.now();
  Lock lock(mutex_);
  supply_.now = now;
  // A thread's buffers can only be freed by itself, and it may not be back for long.
  const bool trims = limits_.empty()
                         ? queue_.waiting().size() > queue_.running().size()
                         : supply_.best_room - supply_.room > supply_.best_room / caches_share;
  queue_.remove(ticket);
  decide(lock, nullptr, false);
  if (trims) system_.trim_thread_caches();
}

void Gate::count_unpooled(std::int64_t change) {
  unpooled_.fetch_add(change, std::memory_order_relaxed);
  if (change <= 0 || !has_limit()) return;
  Lock lock(mutex_);
  decide(lock, nullptr, false);
  pool_.shrink_to(pool_ceiling());
}

void Gate::forget_other_threads() {
  for (const Queue::Claims* claims : {&queue_.waiting(), &std::as_const(queue_.running())}) {
    for (const Claim& claim : *claims) member_of(claim).queued_ = 0;
  }
  const System::ThreadId before = std::exchange(this_thread, system_.thread_id());
  queue_.keep_only_thread(before, this_thread);
  poller_ = 0;
  is_trimming_ = false;
}

}  // namespace memplan::detail
