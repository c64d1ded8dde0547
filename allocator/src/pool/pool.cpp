#include "pool/pool.h"

#include <algorithm>

#include "memplan/trace.h"
#include "pool/scrub.h"

namespace memplan::detail {
namespace {

// Taking less than this from the top of a lease is not worth the hole that it leaves.
constexpr std::uint64_t min_reclaimed_bytes = 256 << 10;

// A place cannot be mapped if other code has mapped it, or if the system is short of addresses.
// The next try goes round the first, and follows a trim for the second.
constexpr int max_places_tried = 3;

// Free pages stay resident up to these, beyond the most that was lately in use at once. They let
// blocks shift a little from one request to the next without a page fault.
constexpr std::uint64_t spare_resident_share = 32;
constexpr std::uint64_t spare_resident_bytes = 8 << 20;

// Growth stays this far below address_limit(), which leaves room for holes too small to unmap.
constexpr std::uint64_t address_limit_margin = 32 << 20;

// glibc may keep this much free memory too, so less is not worth a system call.
constexpr std::uint64_t min_offered_bytes = 32 << 20;

// Offering a huge page costs a microsecond. Offering small pages and writing them again costs as
// much as a second write, so that is done only when free pages are over this share of all memory.
constexpr std::uint64_t crowding_share_of_memory = 32;

// Offered pages keep their addresses. So under a limit on addresses, free pages are unmapped when
// they are over this share of what the process may still map.
constexpr std::uint64_t crowding_share_of_addresses = 16;

FreePages::Allowance allowance_for(std::uint64_t peak_used, std::uint64_t budget) {
  return {std::min(budget, peak_used + peak_used / spare_resident_share + spare_resident_bytes),
          Pool::address_limit(peak_used) - address_limit_margin};
}

FreePages::Allowance at_most_resident(std::uint64_t bytes) {
  return {.resident_bytes = bytes, .mapped_bytes = UINT64_MAX};
}

}  // namespace

Pool::Pool(System& system, std::function<void()> ask_for_look)
    : space_(system), ask_for_look_(std::move(ask_for_look)) {}

Range Pool::best_fit(std::uint64_t size) {
  Range place;
  blocks_.visit_free(BlockMap::Holes::all, {0, size}, [&](Range hole) {
    place = pages_.place_in(hole, size);
    return !place.empty();
  });
  return place;
}

Pool::Result Pool::take(Lock& lock, std::uint64_t size, std::uint64_t budget, Block*& block) {
  const auto affordable = [&] { return size <= budget && blocks_.used_bytes() <= budget - size; };
  for (int tried = 0; tried < max_places_tried; ++tried) {
    pages_.wait_for_offers(lock);
    if (!affordable()) reclaim_tops();
    if (!affordable()) return Result::over_budget;
    Range place = best_fit(size);
    // Before the pool grows, open runs give up what they no longer need.
    if (blocks_.used_bytes() + size > recent_peak_used_ ||
        place.end > std::max(blocks_.end(), Pages::origin + recent_peak_used_)) {
      reclaim_tops();
      place = best_fit(size);
    }
    block = !place.empty() && pages_.reserve(place) ? blocks_.take(place) : nullptr;
    if (block == nullptr) break;
    const System::Mapping mapping = provide_pages(lock, *block, budget);
    if (mapping == System::Mapping::done) return Result::granted;
    blocks_.free(*block);
    if (mapping == System::Mapping::occupied) continue;
    // The pool's own free pages may be what has used up the process's addresses.
    const std::uint64_t mapped = pages_.mapped_bytes();
    free_pages_.give_back(lock, {});
    if (pages_.mapped_bytes() >= mapped) break;
  }
  return Result::refused;
}

// Free pages move or go back before the new block is written, so the process never holds both.
System::Mapping Pool::provide_pages(Lock& lock, Block& block, std::uint64_t budget) {
  const std::uint64_t resident_before = pages_.resident_bytes();
  // While the program leaves blocks mostly unwritten, moving written pages under one wastes them.
  const FreePages::Chunks vacant =
      sparse_use_.is_seen() ? FreePages::Chunks() : free_pages_.vacant_chunks_in(block.range);
  const Range claim = pages_.claim(block.range);
  const bool grows = pages_.resident_bytes() > resident_before || !claim.empty();
  std::uint64_t peak_used = std::max(recent_peak_used_, blocks_.used_bytes());
  if (grows || pages_.resident_bytes() > budget) {
    const ForkSafeMutex::UnlockedOperation operation(mutex_);
    block.is_pending = true;
    const FreePages::Allowance allowance = allowance_for(peak_used, budget);
    if (pages_.mapped_bytes() > allowance.mapped_bytes) free_pages_.give_back(lock, allowance);
    // Other threads may have taken blocks while that let go of the lock.
    peak_used = std::max({peak_used, recent_peak_used_, blocks_.used_bytes()});
    auto mapping = System::Mapping::done;
    if (!claim.empty() && pages_.mapped_bytes() > address_limit(peak_used)) {
      pages_.drop(claim);
      mapping = System::Mapping::refused;
    } else if (!claim.empty()) {
      mapping = pages_.map(lock, claim, block.range);
    }
    if (mapping == System::Mapping::done) {
      mapping =
          free_pages_.fill(lock, vacant, std::min(allowance.resident_bytes, recent_peak_used_));
    }
    // A request is waiting, so only the budget is worth a walk of every hole.
    free_pages_.give_back(lock, at_most_resident(allowance.resident_bytes),
                          BlockMap::Holes::unvisited);
    free_pages_.give_back(lock, at_most_resident(budget));
    block.is_pending = false;
    if (mapping != System::Mapping::done) return mapping;
    peak_resident_ = std::max(peak_resident_, pages_.resident_bytes());
    if (grows) look_ = std::max(look_, Look::needed);
  }
  recent_peak_used_ = std::max(recent_peak_used_, peak_used);
  return System::Mapping::done;
}

// The caller's last step, since it may leave the lock released.
void Pool::ask_for_look_if_needed(Lock& lock) {
  if (look_ != Look::needed) return;
  look_ = Look::asked_for;
  lock.unlock();
  ask_for_look_();
}

bool Pool::look() noexcept {
  Lock lock(mutex_);
  look_ = Look::needless;
  HugePages& huge_pages = pages_.huge_pages();
  offer(lock, FreePages::Offer::all_chunks);
  bool some_are_sparse = false;
  for (std::uint64_t chunk = 0; chunk < space_.end_chunk(); ++chunk) {
    if (!huge_pages.may_be_dense(chunk)) continue;
    huge_pages.examine(lock, chunk);
    if (huge_pages.is_dense(chunk)) {
      offer(lock, FreePages::Offer::all_chunks);  // A collapse withdraws the chunk's offer.
    } else {
      some_are_sparse = true;
    }
  }
  return some_are_sparse;
}

void Pool::veto_huge_pages(int change) {
  const std::lock_guard guard(mutex_);
  pages_.huge_pages().veto(change);
}

void Pool::release(Block& block) {
  if (scrubbing()) scrub(space_.at(block.range.begin), block.range.size());
  pages_.note_use(block.range);
  freed_since_offer_ += block.range.size();
  blocks_.free(block);
}

void Pool::reclaim_tops() {
  for (Lease& lease : leases_) {
    // Acquire: pairs with Lease::lower_top. A lease keeps a block to the end, however small.
    const std::uint64_t top = std::max(lease.top_.load(std::memory_order_acquire), slot_alignment);
    Block& block = *lease.block_;
    if (top + min_reclaimed_bytes > block.range.size()) continue;
    if (Block* const unused = blocks_.split(block, block.range.begin + top)) release(*unused);
  }
}

void Pool::reclaim() noexcept {
  const std::lock_guard guard(mutex_);
  reclaim_tops();
}

Pool::Result Pool::allocate(std::uint64_t size, std::uint64_t budget, void*& pointer) noexcept {
  if (size > budget) return Result::over_budget;
  if (size > System::address_room || !space_.choose_base()) return Result::refused;
  Lock lock(mutex_);
  Block* block = nullptr;
  const Result result = take(lock, round_up(size, slot_alignment), budget, block);
  if (result != Result::granted) return result;
  pointer = space_.at(block->range.begin);
  mark_live(pointer, size);
  ask_for_look_if_needed(lock);
  return result;
}

bool Pool::free(void* pointer) noexcept {
  if (!may_contain(pointer)) return false;
  Lock lock(mutex_);
  Block* const block = blocks_.find(space_.offset_of(pointer));
  if (block == nullptr || block->free || block->is_pending) return false;
  if (block->lease != nullptr) {
    mark_live(pointer, sizeof(RemoteFree));
    auto& list = block->lease->remote_frees_;
    list.store(new (pointer) RemoteFree{list.load(std::memory_order_relaxed)},
               std::memory_order_relaxed);
  } else if (!block->is_inseparable) {
    const Range range = block->range;
    release(*block);
    give_back_unless_reusable(lock, range, false);
  }
  return true;
}

Pool::Result Pool::open(Lease& lease, std::uint64_t size, std::uint64_t budget) noexcept {
  if (!space_.choose_base()) return Result::refused;
  Lock lock(mutex_);
  const Result result = take(lock, size, budget, lease.block_);
  if (result != Result::granted) return result;
  lease.block_->lease = &lease;
  lease.base_ = space_.at(lease.block_->range.begin);
  lease.size_ = size;
  lease.top_.store(size, std::memory_order_relaxed);
  leases_.push_back(lease);
  leased_bytes_ += size;
  recent_peak_leased_ = std::max(recent_peak_leased_, leased_bytes_);
  ask_for_look_if_needed(lock);
  return result;
}

RemoteFree* Pool::take_remote_frees(Lease& lease) noexcept {
  const std::lock_guard guard(mutex_);
  return lease.remote_frees_.exchange(nullptr, std::memory_order_relaxed);
}

void Pool::close(Lease& lease, LiveSlices& live) noexcept {
  Lock lock(mutex_);
  for (RemoteFree* freed = lease.remote_frees_.load(std::memory_order_relaxed); freed != nullptr;
       freed = freed->next) {
    live.erase(reinterpret_cast<std::byte*>(freed) - lease.base_);
  }
  leases_.erase(leases_.iterator_to(lease));
  leased_bytes_ -= lease.size_;
  const std::uint64_t begin = lease.block_->range.begin;
  keep_slices(*lease.block_, live);
  give_back_unless_reusable(lock, {begin, begin + lease.size_}, true);
}

// Each live slice becomes a block of its own, and the rest is released.
void Pool::keep_slices(Block& leased, const LiveSlices& live) {
  Block* rest = &leased;
  rest->lease = nullptr;
  const std::uint64_t origin = rest->range.begin;
  // Detaches what lies below an offset of the lease, and frees it unless it is a slice.
  const auto cut = [&](std::uint64_t offset, bool is_slice) {
    if (origin + offset == rest->range.begin) return true;
    Block* const lower = rest;
    if (origin + offset == rest->range.end) {
      rest = nullptr;
    } else if (rest = blocks_.split(*lower, origin + offset); rest == nullptr) {
      lower->is_inseparable = true;
      return false;
    }
    if (!is_slice) release(*lower);
    return true;
  };
  for (const Slice& slice : live) {
    if (!cut(slice.range.begin, false) || !cut(slice.range.end, true)) return;
  }
  if (rest != nullptr) release(*rest);
}

// Keeps the pages of a block that was just freed, unless nothing would sweep them later, or the
// program left them mostly unwritten.
void Pool::give_back_unless_reusable(Lock& lock, Range freed, bool was_lease) {
  if (is_unattended_.load(std::memory_order_relaxed)) {
    return free_pages_.give_back_within(
        lock, {freed.begin - Pages::guard_bytes, freed.end + Pages::guard_bytes});
  }
  // Pages that have left a lease's top, as under a limit, would pass for unwritten.
  if (!pages_.states().resident.contains_all(space_.pages_around(freed))) return;
  const SparseUse::Verdict verdict = sparse_use_.judge(lock, freed, was_lease);
  if (verdict == SparseUse::Verdict::keep) return;
  verdict == SparseUse::Verdict::give_back_all ? free_pages_.give_back(lock, {})
                                               : free_pages_.give_back_within(lock, freed);
  pages_.huge_pages().forget_dissolved();
}

bool Pool::free_pages_crowd_memory() const {
  return free_resident_bytes() > memory_bytes() / crowding_share_of_memory;
}

void Pool::offer(Lock& lock, FreePages::Offer if_crowded) {
  if (free_resident_bytes() < min_offered_bytes) return;
  free_pages_.offer(lock, free_pages_crowd_memory() ? if_crowded : FreePages::Offer::huge_chunks);
}

void Pool::offer_free_pages() noexcept {
  Lock lock(mutex_);
  if (std::min(freed_since_offer_, free_resident_bytes()) < min_offered_bytes) return;
  freed_since_offer_ = 0;
  lock.unlock();
  const std::uint64_t spare_addresses = space_.system().spare_addresses();
  lock.lock();
  if (free_resident_bytes() > spare_addresses / crowding_share_of_addresses) {
    return free_pages_.give_back(lock, {});
  }
  // Unexamined chunks were just faulted in, which cost far more than offering them. Other small
  // pages are left to look(), so that requests which follow each other closely pay nothing.
  offer(lock, FreePages::Offer::unexamined_chunks);
  if (free_pages_crowd_memory() && !pages_.huge_pages().are_granted()) {
    look_ = std::max(look_, Look::needed);
  }
  ask_for_look_if_needed(lock);
}

void Pool::shrink_to(std::uint64_t resident_bytes) noexcept {
  Lock lock(mutex_);
  free_pages_.give_back(lock, at_most_resident(resident_bytes));
}

// Another thread may have lost its core halfway through giving pages back.
void Pool::settle_within(std::uint64_t resident_bytes) noexcept {
  const std::lock_guard guard(mutex_);
  const std::uint64_t leaving = pages_.leaving_bytes();
  if (leaving > 0 && pages_.resident_bytes() + leaving > resident_bytes) {
    mutex_.wait_for_unlocked_operations();
  }
}

void Pool::sweep() noexcept {
  Lock lock(mutex_);
  pages_.huge_pages().keep_busy_chunks_whole();
  free_pages_.give_back(lock, {.keeps_recently_used = true});
  pages_.forget_use();
  // The first request after idling starts on huge pages, unless those might stay mostly unwritten.
  pages_.huge_pages().forget_dissolved(
      sparse_use_.was_ever_seen() ? 0 : peak_resident_ / huge_page_bytes);
  sparse_use_.note_sweep();
  recent_peak_used_ = std::min(recent_peak_used_, pages_.resident_bytes());
  recent_peak_leased_ = std::min(recent_peak_leased_, pages_.resident_bytes());
}

void Pool::trim() noexcept {
  Lock lock(mutex_);
  mutex_.wait_for_unlocked_operations();  // A chunk that is being collapsed cannot go yet.
  reclaim_tops();
  free_pages_.give_back(lock, {});
  mutex_.wait_for_unlocked_operations();  // Pages that others are giving back have not gone yet.
  pages_.huge_pages().forget_dissolved();
  recent_peak_used_ = blocks_.used_bytes();
  recent_peak_leased_ = leased_bytes_;
}

bool Pool::trim_to_fit(std::uint64_t size) noexcept {
  trim();
  return space_.system().has_room_for(size);
}

void Pool::end_warm_up(std::uint64_t arena_bytes) noexcept {
  Lock lock(mutex_);
  const std::uint64_t needed = blocks_.used_bytes() + recent_peak_leased_ + arena_bytes;
  recent_peak_used_ = std::min(recent_peak_used_, needed);
  free_pages_.give_back(lock, at_most_resident(space_.bytes_of(space_.page_above(needed))));
}

// The program is about to fault `size` bytes in, which costs it more than the next run will pay to
// get the pool's pages again. If malloc has reused resident pages, the process is not growing.
void Pool::make_room_for(void* foreign, std::uint64_t size) noexcept {
  Lock lock(mutex_);
  if (free_resident_bytes() <= spare_resident_bytes) return;
  lock.unlock();
  const std::uintptr_t middle = reinterpret_cast<std::uintptr_t>(foreign) + size / 2;
  auto* const sample = reinterpret_cast<std::byte*>(round_down(middle, huge_page_bytes));
  if (space_.system().written_bytes(sample) > 0) return;
  lock.lock();
  const std::uint64_t kept =
      std::max(used_bytes() + spare_resident_bytes, less(pages_.resident_bytes(), size));
  free_pages_.give_back(lock, at_most_resident(kept));
}

Pool::Usage Pool::usage() {
  const std::lock_guard guard(mutex_);
  std::uint64_t leased = 0;
  for (const Lease& lease : leases_) leased += lease.block_->range.size();
  return {blocks_.used_bytes(),  pages_.resident_bytes(), peak_resident_,
          pages_.mapped_bytes(), pages_.leaving_bytes(),  leased};
}

std::uint64_t Pool::unwritten_bytes() noexcept {
  Lock lock(mutex_);
  return pages_.unwritten_bytes(lock);
}

bool Pool::check_invariants() {
  const std::lock_guard guard(mutex_);
  return blocks_.check_invariants() && pages_.resident_bytes() <= pages_.mapped_bytes() &&
         blocks_.all_of([this](const Block& block) {
           return block.free || block.is_pending || pages_.covers(block.range);
         }) &&
         std::all_of(leases_.begin(), leases_.end(), [](const Lease& lease) {
           return lease.block_->lease == &lease && !lease.block_->free &&
                  lease.top_.load(std::memory_order_relaxed) <= lease.block_->range.size();
         });
}

}  // namespace memplan::detail
