// When a tensor goes to a file, and what stops tensors before the first request.

#include "admission/gate.h"
#include "admission/loose_tensor.h"
#include "memplan/trace.h"

namespace memplan::detail {
namespace {

// Where tensors can spill, those outside requests leave one part in this many of the room to
// malloc.
constexpr std::uint64_t malloc_share = 8;

}  // namespace

// ---- Spilling ----

std::uint64_t Gate::bytes_for_malloc() const {
  return room_.spilling ? room_.best_bytes() / malloc_share : 0;
}

// A request spills at once if no other's end could make the room. Otherwise it waits like any
// other, and the queue has it spill in place of a refusal.
void Gate::spill_if_hopeless(Lock& lock, Permit& permit, std::uint64_t bytes) {
  if (permit.account() == nullptr) bytes += bytes_for_malloc();
  const auto is_hopeless = [&] {
    return supply().may_spill && !permit.is_spilling &&
           (bytes > room_.best_bytes() ||
            (is_alone(permit) && bytes + kept_bytes() > room_.open_bytes()));
  };
  if (is_hopeless() && bytes <= room_.limit_bytes()) room_.make_sure(lock);
  if (is_hopeless()) queue_.begin_spilling(permit, system_.now());
}

// The other half is for small requests, and while there are none, for the cache of its files.
std::uint64_t Gate::bytes_to_keep(const Permit& permit) const {
  if (permit.account() == nullptr) return 0;
  return less(less(room_.open_bytes(), kept_bytes()) / 2, permit.held);
}

std::optional<std::uint64_t> Gate::memory_while_spilling(const Permit& permit) {
  if (!may_spill_.load(std::memory_order_relaxed)) return {};
  const std::lock_guard guard(mutex_);
  return permit.is_spilling ? std::optional(bytes_to_keep(permit)) : std::nullopt;
}

// Rule 9. With no block in the result, the waiter says whether to wait for the disk.
Grant Gate::spill_for(Lock& lock, Waiter& waiter) {
  Permit& permit = waiter.permit;
  const auto others_spill = [&] {
    return queue_.totals().spilling > (permit.is_active() ? 1 : 0) || room_.others().are_spilling;
  };
  const bool has_little_at_stake =
      permit.account() != nullptr && !permit.has_spilled_ && permit.held <= supply().leeway;
  cores_turns_.remove(permit.entry_);  // It may take minutes, and much of that without a core.
  decide();
  Grant grant;
  if (!has_little_at_stake || !others_spill())
    grant.spilled_ = room_.spill_tensor(lock, waiter.size, waiter.disk_error);
  waiter.is_for_disk = grant.spilled_ == nullptr && others_spill();
  if (grant.spilled_ == nullptr || !permit.is_open()) return grant;
  permit.has_spilled_ = true;
  if (hold(grant.spilled_, {{}, waiter.size, &permit, false, true})) permit.spilled += waiter.size;
  note_granted(&permit, 0);
  set_ceiling();
  return grant;
}

// ---- Loading ----

// Weights stay with malloc, where they count as what they are: no part of any request's room.
void* Gate::take_while_loading(std::uint64_t size) {
  if (unchecked_bytes_.fetch_add(size, std::memory_order_relaxed) + size < min_bytes_to_queue)
    return nullptr;
  Lock lock(mutex_);
  const std::uint64_t limit = room_.limit_while_loading();
  const std::uint64_t wanted = size + (room_.spilling ? limit / malloc_share : 0);
  const Room::Unused unused = room_.unused_while_loading(lock, wanted);
  if (wanted <= (room_.spilling ? unused.of_limit : unused.at_most)) {
    unchecked_bytes_.store(0, std::memory_order_relaxed);
    return nullptr;
  }
  if (room_.spilling) {
    const Unlocked unlocked(lock);
    thread_->start();  // Other workers must hear of what it frees.
  }
  int disk_error = 0;
  void* const block = room_.spill_tensor(lock, size, disk_error);
  if (block != nullptr || size <= unused.at_most) return block;
  const bool disk_might_do =
      room_.spill.has_blocks() ? disk_error != 0 : size < room_.spill_limit();
  const Refusal refusal{.reason = disk_might_do ? MemoryLimitError::Reason::busy
                                                : MemoryLimitError::Reason::too_large,
                        .needed_bytes = size,
                        .available_bytes = unused.at_most,
                        .limit_bytes = limit,
                        .overhead_bytes = less(limit, unused.of_limit),
                        .spill_limit = room_.spill_limit(),
                        .disk_error = disk_error};
  loose_totals_.note_refusal(refusal, system_.now());
  lock.unlock();
  throw LooseTensor(*this, size).error_for(refusal);
}

// The kernel counts only pages that were written, and one that is written later cannot spill.
void Gate::note_loaded(void* memory, std::uint64_t size) {
  if (may_spill_.load(std::memory_order_relaxed)) write_pages(memory, size);
}

// An arena is poisoned but for its live slices.
[[gnu::no_sanitize_address]] void Gate::write_pages(void* memory, std::uint64_t size) {
  for (std::uint64_t offset = 0; offset + slot_alignment < size; offset += system_.page_bytes()) {
    static_cast<volatile char*>(memory)[offset] = 0;
  }
}

}  // namespace memplan::detail
