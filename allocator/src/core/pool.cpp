#include "core/pool.h"

#include <algorithm>

#include "core/scrub.h"
#include "memplan/trace.h"

namespace memplan::detail {
namespace {

// Smaller tops are not worth the hole that they leave.
constexpr std::uint64_t min_reclaimed_bytes = 256 << 10;

constexpr std::uint64_t max_spread = 4;

// Free pages stay resident up to this, beyond the most that was lately in use at once. Without a
// limit, escaped slices that split the holes would leave an arena behind for every run.
std::uint64_t resident_limit(std::uint64_t peak_used) {
  return peak_used + peak_used / 32 + (8 << 20);
}

}  // namespace

constinit Pool::Storage Pool::storage;

Pool& Pool::instance() {
  static Pool& pool = *new Pool;
  return pool;
}

Pool::Result Pool::take(std::uint64_t size, std::uint64_t budget, Block*& block) {
  const auto affordable = [&] { return size <= budget && blocks_.used_bytes() <= budget - size; };
  if (!affordable()) reclaim_tops();
  if (!affordable()) return Result::over_budget;
  if (blocks_.used_bytes() + size > recent_peak_used_ ||
      blocks_.end_of_fit(size) > std::max(blocks_.end(), recent_peak_used_)) {
    reclaim_tops();
  }
  const std::uint64_t end = blocks_.end_of_fit(size);
  if (end > pages().mapped_bytes()) {
    // Escaped slices can spread the pool over far more addresses than it has bytes in use.
    if (end / max_spread > budget) return Result::over_budget;
    if (!pages().resize(end)) return Result::refused;
  }
  block = blocks_.take(size);
  if (block == nullptr) return Result::refused;

  pages().touch(block->range);
  recent_peak_used_ = std::max(recent_peak_used_, blocks_.used_bytes());
  give_back(std::min(budget, resident_limit(recent_peak_used_)));
  peak_resident_ = std::max(peak_resident_, pages().resident_bytes());
  return Result::granted;
}

void Pool::release(Block& block) {
  if (scrubbing()) scrub(pages().at(block.range.begin), block.range.size());
  pages().touch(block.range);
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

void Pool::give_back(std::uint64_t keep) {
  if (pages().resident_bytes() <= keep) return;
  blocks_.for_each_free([&](Range free) { pages().give_back(free, keep); });
  pages().give_back({blocks_.end(), pages().mapped_bytes()}, keep);
}

void* Pool::allocate(std::uint64_t size, std::uint64_t budget) noexcept {
  if (size > budget) return nullptr;
  const std::lock_guard guard(mutex_);
  Block* block = nullptr;
  if (take(round_up(size, slot_alignment), budget, block) != Result::granted) return nullptr;
  void* const pointer = pages().at(block->range.begin);
  mark_live(pointer, size);
  return pointer;
}

void Pool::free(void* pointer) noexcept {
  const std::lock_guard guard(mutex_);
  Block& block = blocks_.find(static_cast<std::byte*>(pointer) - pages().at(0));
  if (block.lease == nullptr) {
    if (!block.holds_several) release(block);
    return;
  }
  mark_live(pointer, sizeof(RemoteFree));
  auto& list = block.lease->remote_frees_;
  list.store(new (pointer) RemoteFree{list.load(std::memory_order_relaxed)},
             std::memory_order_relaxed);
}

Pool::Result Pool::open(Lease& lease, std::uint64_t size, std::uint64_t budget) noexcept {
  const std::lock_guard guard(mutex_);
  const Result result = take(size, budget, lease.block_);
  if (result == Result::granted) {
    lease.block_->lease = &lease;
    lease.base_ = pages().at(lease.block_->range.begin);
    lease.top_.store(size, std::memory_order_relaxed);
    leases_.push_back(lease);
  }
  return result;
}

RemoteFree* Pool::take_remote_frees(Lease& lease) noexcept {
  const std::lock_guard guard(mutex_);
  return lease.remote_frees_.exchange(nullptr, std::memory_order_relaxed);
}

void Pool::close(Lease& lease, LiveSlices& live) noexcept {
  const std::lock_guard guard(mutex_);
  for (RemoteFree* freed = lease.remote_frees_.load(std::memory_order_relaxed); freed != nullptr;
       freed = freed->next) {
    live.erase(reinterpret_cast<std::byte*>(freed) - lease.base_);
  }
  leases_.erase(leases_.iterator_to(lease));
  Block* rest = lease.block_;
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

void Pool::sweep() noexcept {
  const std::lock_guard guard(mutex_);
  blocks_.for_each_free([](Range free) { pages().age(free); });
  pages().age({blocks_.end(), pages().mapped_bytes()});
  recent_peak_used_ = std::min(recent_peak_used_, pages().resident_bytes());
  if (pages().resident_bytes() == 0) pages().resize(0);
}

void Pool::trim() noexcept {
  const std::lock_guard guard(mutex_);
  reclaim_tops();
  give_back(0);
  pages().resize(blocks_.end());
  recent_peak_used_ = blocks_.used_bytes();
}

Pool::Usage Pool::usage() {
  const std::lock_guard guard(mutex_);
  return {blocks_.used_bytes(), pages().resident_bytes(), peak_resident_};
}

bool Pool::check_invariants() {
  const std::lock_guard guard(mutex_);
  return blocks_.check_invariants() && blocks_.end() <= pages().mapped_bytes() &&
         blocks_.used_bytes() <= pages().resident_bytes() &&
         std::all_of(leases_.begin(), leases_.end(), [](const Lease& lease) {
           return lease.block_->lease == &lease && !lease.block_->free &&
                  lease.top_.load(std::memory_order_relaxed) <= lease.block_->range.size();
         });
}

}  // namespace memplan::detail
