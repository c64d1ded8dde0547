#include <algorithm>

#include "pool/pool.h"

// When the pool gives memory back to the system.

namespace memplan::detail {
namespace {

// Free pages stay resident up to these, beyond the most that was lately in use at once. They let
// blocks shift a little from one request to the next without a page fault.
constexpr std::uint64_t spare_resident_share = 32;
constexpr std::uint64_t spare_resident_bytes = 8 << 20;

// What growth leaves unmapped of the address limit, for holes that are too small to unmap.
constexpr std::uint64_t address_limit_margin = 32 << 20;

}  // namespace

Pages::Allowance Pool::allowance_for(std::uint64_t peak_used, std::uint64_t budget) {
  return {std::min(budget, peak_used + peak_used / spare_resident_share + spare_resident_bytes),
          address_limit(peak_used) - address_limit_margin};
}

// The smallest holes go first, as the least likely to be used again.
void Pool::give_back(Lock& lock, const Pages::Allowance& allowance, BlockMap::Holes holes) {
  Pages::Returns returns;
  Range next = {0, space_.bytes_of(1)};
  for (bool more = !pages_.is_within(allowance); more;) {
    blocks_.visit_free(holes, next, [&](Range free) {
      next = free;
      pages_.choose_returns(free, everywhere, allowance, returns);
      return returns.full() || pages_.is_within(allowance);
    });
    more = returns.full();
    more &= pages_.hand_back(lock, returns);
  }
}

void Pool::give_back_within(Lock& lock, Range range) {
  Pages::Returns returns;
  for (std::uint64_t offset = range.begin; offset < range.end;) {
    const Block* const block = blocks_.find(offset);
    const Range place = block != nullptr ? block->range : Range{blocks_.end(), UINT64_MAX};
    if (block == nullptr || block->free) pages_.choose_returns(place, range, {}, returns);
    if (!returns.full()) {
      offset = place.end;
    } else if (!pages_.hand_back(lock, returns)) {
      return;
    }
  }
  pages_.hand_back(lock, returns);
}

void Pool::give_back_if_sparse(Lock& lock, Range freed, bool was_lease) {
  const SparseUse::Verdict verdict = sparse_use_.judge(lock, freed, was_lease);
  if (verdict == SparseUse::Verdict::keep) return;
  verdict == SparseUse::Verdict::give_back_all ? give_back(lock, {})
                                               : give_back_within(lock, freed);
  pages_.huge_pages().forget_credit();
}

void Pool::shrink_to(std::uint64_t resident_bytes) noexcept {
  Lock lock(mutex_);
  give_back(lock, {resident_bytes, UINT64_MAX});
}

// Another thread may have lost its core halfway through giving pages back.
void Pool::settle_within(std::uint64_t resident_bytes) noexcept {
  const std::lock_guard guard(mutex_);
  const std::uint64_t leaving = pages_.leaving_bytes();
  if (leaving > 0 && pages_.resident_bytes() + leaving > resident_bytes)
    mutex_.wait_for_unlocked_operations();
}

void Pool::sweep() noexcept {
  Lock lock(mutex_);
  pages_.huge_pages().keep_busy_chunks_fresh();
  give_back(lock, {.spares_fresh_pages = true});
  pages_.forget_use();
  pages_.huge_pages().forget_credit();
  sparse_use_.note_sweep();
  recent_peak_used_ = std::min(recent_peak_used_, pages_.resident_bytes());
  recent_peak_leased_ = std::min(recent_peak_leased_, pages_.resident_bytes());
}

void Pool::trim() noexcept {
  Lock lock(mutex_);
  mutex_.wait_for_unlocked_operations();  // Pages that they are moving cannot go yet.
  reclaim_tops();
  give_back(lock, {});
  mutex_.wait_for_unlocked_operations();  // Pages that others are giving back have not gone yet.
  pages_.huge_pages().forget_credit();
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
  give_back(lock, {space_.bytes_of(space_.page_above(needed)), UINT64_MAX});
}

// The program is about to fault `size` bytes in, which costs it more than the next run will pay to
// get the pool's pages again. A malloc that reuses resident pages gives no reason to act.
void Pool::make_room_for(void* foreign, std::uint64_t size) noexcept {
  Lock lock(mutex_);
  const auto kept = [&] { return blocks_.used_bytes() + spare_resident_bytes; };
  if (pages_.resident_bytes() <= kept()) return;
  lock.unlock();
  const std::uintptr_t middle = reinterpret_cast<std::uintptr_t>(foreign) + size / 2;
  auto* const sample = reinterpret_cast<std::byte*>(round_down(middle, huge_page_bytes));
  if (space_.system().written_bytes(sample) > 0) return;
  lock.lock();
  const std::uint64_t resident = pages_.resident_bytes();
  give_back(lock, {std::max(kept(), less(resident, size)), UINT64_MAX});
}

}  // namespace memplan::detail
