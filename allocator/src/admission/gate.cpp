// The limits that the gate keeps, and its life through fork() and exit.

#include "admission/gate.h"

#include "base/mallocs.h"

namespace memplan::detail {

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
  if (has_limit() && !stops_tensors() && is_ready_) {
    room_.measure(lock);
    room_.accept_as_lasting();
  }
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

}  // namespace memplan::detail
