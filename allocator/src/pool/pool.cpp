#include "pool/pool.h"

#include <algorithm>

#include "memplan/trace.h"
#include "pool/scrub.h"

namespace memplan::detail {
namespace {

// Smaller tops are not worth the hole that they leave.
constexpr std::uint64_t min_reclaimed_bytes = 256 << 10;

// A place fails if other code has mapped it, or the system is short. Neither lasts many tries.
constexpr int max_places_tried = 3;

}  // namespace

Pool::Pool(System& system, std::function<void()> on_growth)
    : space_(system), on_growth_(std::move(on_growth)) {}

Range Pool::best_fit(std::uint64_t size) {
  Range place;
  blocks_.visit_free(BlockMap::Holes::all, {0, size}, [&](Range free) {
    place = pages_.place_in(free, size);
    return !place.empty();
  });
  return place;
}

Pool::Result Pool::take(Lock& lock, std::uint64_t size, std::uint64_t budget, Block*& block) {
  const auto affordable = [&] { return size <= budget && blocks_.used_bytes() <= budget - size; };
  for (int tried = 0; tried < max_places_tried; ++tried) {
    if (!affordable()) reclaim_tops();
    if (!affordable()) return Result::over_budget;
    Range place = best_fit(size);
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
    // Idle addresses must not be the reason that a limit on them is met.
    const std::uint64_t mapped = pages_.mapped_bytes();
    give_back(lock, {});
    if (pages_.mapped_bytes() >= mapped) break;
  }
  return Result::refused;
}

// Free pages move or go before new ones are written, so the process never holds both.
System::Mapping Pool::provide_pages(Lock& lock, Block& block, std::uint64_t budget) {
  const std::uint64_t resident_before = pages_.resident_bytes();
  // A sparse block would only hold written pages that it has no use for.
  const Pages::Chunks vacant =
      sparse_use_.is_seen() ? Pages::Chunks() : pages_.vacant_chunks_in(block.range);
  const Range claim = pages_.claim(block.range);
  const bool grows = pages_.resident_bytes() > resident_before || !claim.empty();
  std::uint64_t peak_used = std::max(recent_peak_used_, blocks_.used_bytes());
  if (grows || pages_.resident_bytes() > budget) {
    const ForkSafeMutex::UnlockedOperation operation(mutex_);
    block.is_pending = true;
    const Pages::Allowance allowance = allowance_for(peak_used, budget);
    if (pages_.mapped_bytes() > allowance.mapped_bytes) give_back(lock, allowance);
    peak_used = std::max({peak_used, recent_peak_used_, blocks_.used_bytes()});  // Others came by.
    auto mapping = System::Mapping::done;
    if (!claim.empty() && pages_.mapped_bytes() > address_limit(peak_used)) {
      pages_.drop(claim);
      mapping = System::Mapping::refused;
    } else if (!claim.empty()) {
      mapping = pages_.map(lock, claim, block.range);
    }
    if (mapping == System::Mapping::done) mapping = move_spare_chunks(lock, vacant, allowance);
    // A request is waiting, and held tensors can leave thousands of holes with nothing behind them.
    give_back(lock, {allowance.resident_bytes, UINT64_MAX}, BlockMap::Holes::unvisited);
    if (pages_.resident_bytes() > budget) give_back(lock, {budget, UINT64_MAX});
    block.is_pending = false;
    if (mapping != System::Mapping::done) return mapping;
    peak_resident_ = std::max(peak_resident_, pages_.resident_bytes());
    if (grows && growth_ == Growth::none) growth_ = Growth::unannounced;
  }
  recent_peak_used_ = std::max(recent_peak_used_, peak_used);
  return System::Mapping::done;
}

System::Mapping Pool::move_spare_chunks(Lock& lock, const Pages::Chunks& vacant,
                                        const Pages::Allowance& allowance) {
  for (const std::uint64_t chunk : vacant) {
    if (pages_.resident_bytes() <= std::min(allowance.resident_bytes, recent_peak_used_)) break;
    std::optional<std::uint64_t> spare;
    blocks_.visit_free(BlockMap::Holes::all, {0, huge_page_bytes}, [&](Range free) {
      spare = pages_.spare_chunk_in(free);
      return spare.has_value();
    });
    if (!spare) break;
    const System::Mapping mapping = pages_.move(lock, *spare, chunk);
    if (mapping != System::Mapping::done) return mapping;
  }
  return System::Mapping::done;
}

void Pool::announce_growth(Lock& lock) {
  if (growth_ != Growth::unannounced) return;
  growth_ = Growth::announced;
  lock.unlock();
  on_growth_();
}

bool Pool::look() noexcept {
  Lock lock(mutex_);
  growth_ = Growth::none;
  return pages_.huge_pages().look(lock);
}

void Pool::veto_huge_pages(int change) {
  const std::lock_guard guard(mutex_);
  pages_.huge_pages().veto(change);
}

void Pool::release(Block& block) {
  if (scrubbing()) scrub(space_.at(block.range.begin), block.range.size());
  pages_.note_use(block.range);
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
  announce_growth(lock);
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
  } else if (!block->holds_several) {
    const Range range = block->range;
    release(*block);
    give_back_if_sparse(lock, range, false);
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
  announce_growth(lock);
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
  give_back_if_sparse(lock, {begin, begin + lease.size_}, true);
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
      lower->holds_several = true;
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
