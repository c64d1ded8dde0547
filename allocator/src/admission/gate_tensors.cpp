// A large tensor from its grant to its free.

#include "admission/gate.h"
#include "admission/loose_tensor.h"
#include "estimates/size_curve.h"
#include "memplan/trace.h"

namespace memplan::detail {
namespace {

using Answer = Wait::Answer;

}  // namespace

void Gate::note_granted(Permit* permit, std::uint64_t size) {
  if (permit != nullptr)
    permit->peak_bytes_ = std::max(permit->peak_bytes_, permit->held + permit->spilled);
  room_.meter.note_granted(size);
}

Grant Gate::take_for(Lock& lock, Permit& permit, std::uint64_t size, Need need) {
  queue_.note_movement(permit, system_.now());
  if (!permit.is_spilling && queue_.try_take(permit, size, supply())) {
    note_granted(&permit, size);
    set_ceiling();
    return {*this, &permit, size};
  }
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
  const auto leave = [&] {
    end(tensor, false);
    decide();
  };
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
  decide_for_waits();
}

void Gate::lower(Permit& permit, std::uint64_t bytes) noexcept {
  const std::lock_guard guard(mutex_);
  if (permit.is_open()) queue_.lower(permit, bytes);
  decide_for_waits();
}

}  // namespace memplan::detail
