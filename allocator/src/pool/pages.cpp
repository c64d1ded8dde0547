#include "pool/pages.h"

#include <algorithm>
#include <new>
#include <span>
#include <utility>

#include "pool/scrub.h"

namespace memplan::detail {
namespace {

// Held tensors can leave thousands of smaller runs, which are taken to be written.
constexpr std::uint64_t min_bytes_asked_about = 256 << 10;

}  // namespace

Range Pages::place_in(Range free, std::uint64_t size) const {
  const std::uint64_t end = std::min(free.end, System::address_room);
  for (std::uint64_t begin = free.begin; begin <= end && size <= end - begin;) {
    const Range block = {begin, begin + size};
    if (states_.unavailable.size() == 0) return block;
    const Range obstacle = states_.unavailable.last_run(pages_needed_by(block));
    if (obstacle.empty()) return block;
    begin = space_.bytes_of(obstacle.end) + guard_bytes;
  }
  return {};
}

bool Pages::reserve(Range block) noexcept try {
  const std::uint64_t end = round_up(block.end + guard_bytes, huge_page_bytes);
  if (end <= space_.extent()) return true;
  for (PageSet* set : {&states_.mapped, &states_.resident, &states_.fresh, &states_.unavailable}) {
    set->reserve(space_.page_below(end));
  }
  huge_pages_.reserve(space_.page_below(end));
  space_.reach(end);
  return true;
} catch (const std::bad_alloc&) {
  return false;
}

Range Pages::last_unmapped_run(Range pages) const {
  return PageSet::last_run_of(pages, [this](auto index) { return ~states_.mapped.word(index); });
}

int Pages::mapped_neighbours(Range pages) const {
  return (states_.mapped.contains(pages.begin - 1) ? 1 : 0) +
         (states_.mapped.contains(pages.end) ? 1 : 0);
}

void Pages::set_mapped(Range pages, bool mapped) {
  islands_ += (mapped ? 1 : -1) * (1 - mapped_neighbours(pages));
  mapped ? states_.mapped.insert(pages) : states_.mapped.erase(pages);
}

Range Pages::claim(Range block) noexcept {
  states_.resident.insert(space_.pages_around(block));
  if (covers(block)) return {};
  Range claim = pages_needed_by(block);
  // Up to the end of the chunk, so that small blocks need few calls and the chunk can become huge.
  const std::uint64_t chunk_end = round_up(claim.end, space_.chunk_pages());
  while (claim.end < chunk_end && !states_.mapped.contains(claim.end) &&
         !states_.unavailable.contains(claim.end)) {
    ++claim.end;
  }
  // Mapped pages at either end are left out, so that neighbours can go on using them.
  while (states_.mapped.contains(claim.begin)) ++claim.begin;
  claim.end = last_unmapped_run(claim).end;
  states_.unavailable.insert(claim);
  incoming_ += claim.size() - states_.mapped.count(claim);
  return claim;
}

System::Mapping Pages::map(Lock& lock, Range claim, Range block) noexcept {
  System& system = space_.system();
  for (Range run = last_unmapped_run(claim); !run.empty(); run = last_unmapped_run(claim)) {
    std::byte* const start = space_.page_at(run.begin);
    const std::uint64_t size = space_.bytes_of(run.size());
    const Range huge =
        huge_pages_.spend_credit({run.begin, std::min(run.end, space_.page_above(block.end))});
    lock.unlock();
    const System::Mapping result = system.map(start, size);
    if (result == System::Mapping::done) {
      system.prefer_small_pages(start, size);
      if (!huge.empty()) {
        system.prefer_huge_pages(space_.page_at(huge.begin), space_.bytes_of(huge.size()));
      }
      mark_unused(start, size);
    }
    lock.lock();
    if (result != System::Mapping::done) {
      huge_pages_.dissolve(huge);
      drop(claim);
      if (result == System::Mapping::occupied) states_.unavailable.insert(run);
      return result;
    }
    set_mapped(run, true);
    incoming_ -= run.size();
  }
  states_.unavailable.erase(claim);
  return System::Mapping::done;
}

void Pages::drop(Range claim) noexcept {
  states_.unavailable.erase(claim);
  for (Range run = last_unmapped_run(claim); !run.empty(); run = last_unmapped_run(claim)) {
    states_.resident.erase(run);
    incoming_ -= run.size();
    claim.end = run.begin;
  }
}

std::uint64_t Pages::unwritten_bytes(Lock& lock) const {
  std::uint64_t bytes = 0;
  Range run = states_.resident.last_run({0, space_.page_below(space_.extent())});
  for (; !run.empty(); run = states_.resident.last_run({0, run.begin})) {
    const std::uint64_t size = space_.bytes_of(run.size());
    if (size < min_bytes_asked_about) continue;
    const Unlocked unlocked(lock);
    bytes += space_.system().unwritten_bytes(space_.page_at(run.begin), size);
  }
  return bytes;
}

// The top of a run of free pages that has to go.
Range Pages::surplus_of(Range run, const Allowance& allowance) const {
  if (mapped_bytes() > allowance.mapped_bytes) return run;
  const std::uint64_t top = states_.resident.last_run(run).end;
  if (top == run.begin) return {};
  const std::uint64_t excess = space_.page_above(resident_bytes() - allowance.resident_bytes);
  std::uint64_t begin = top - std::min(excess, top - run.begin);
  // A huge page goes as a whole, or the rest of it would be left on small pages.
  const Range chunk = space_.chunks_around({begin, begin + 1});
  if (huge_pages_.dense_chunks_in(chunk) > 0) begin = space_.pages_of(chunk).begin;
  return {std::max(begin, run.begin), run.end};
}

void Pages::choose_returns(Range free, Range only, const Allowance& allowance,
                           Returns& returns) noexcept {
  const std::uint64_t end = std::min(free.end - guard_bytes, space_.extent());
  const Range wanted = space_.pages_around({only.begin, std::min(only.end, end)});
  Range pages = {std::max(free.begin == origin ? 0 : space_.page_above(free.begin + guard_bytes),
                          wanted.begin),
                 std::min(space_.page_below(end), wanted.end)};
  const auto returnable = [&](std::uint64_t index) -> std::uint64_t {
    if (huge_pages_.is_moving({index * PageSet::word_bits, (index + 1) * PageSet::word_bits}))
      return 0;
    return states_.mapped.word(index) & ~states_.unavailable.word(index) &
           ~(allowance.spares_fresh_pages ? states_.fresh.word(index) : 0);
  };
  while (!returns.full() && !is_within(allowance)) {
    const Range run = PageSet::last_run_of(pages, returnable);
    if (run.empty()) return;
    const Range surplus = surplus_of(run, allowance);
    if (!surplus.empty()) add_return(surplus, returns);
    pages.end = surplus.empty() ? run.begin : surplus.begin;
  }
}

// The states change now, to what they will be if the system agrees.
void Pages::add_return(Range pages, Returns& returns) {
  const bool makes_hole = mapped_neighbours(pages) == 2;
  const bool may_unmap = !makes_hole || islands_ < max_islands;
  const bool unmaps = may_unmap && (!makes_hole || space_.bytes_of(pages.size()) >= min_hole_bytes);
  const std::uint64_t resident = states_.resident.count(pages);
  if (!unmaps && resident == 0) return;
  leaving_ += resident;
  returns.entries_[returns.count_++] = {.pages = pages,
                                        .huge_pages = huge_pages_.dissolve(pages),
                                        .resident_pages = resident,
                                        .may_unmap = may_unmap,
                                        .is_mapped = !unmaps};
  states_.unavailable.insert(pages);
  states_.resident.erase(pages);
  if (unmaps) set_mapped(pages, false);
}

// Either call stands in for the other: locked pages cannot be discarded, and a process with too
// many mappings cannot split one.
void Pages::return_to_system(Returns::Entry& entry) const {
  System& system = space_.system();
  std::byte* const start = space_.page_at(entry.pages.begin);
  const std::uint64_t size = space_.bytes_of(entry.pages.size());
  if (!entry.huge_pages.empty()) {
    system.prefer_small_pages(space_.page_at(entry.huge_pages.begin),
                              space_.bytes_of(entry.huge_pages.size()));
  }
  const bool discards_first = entry.is_mapped;
  if (discards_first && system.discard(start, size)) return;
  mark_live(start, size);  // The addresses' next owner must not find them poisoned.
  entry.is_mapped = !(entry.may_unmap && system.unmap(start, size));
  if (!entry.is_mapped) return;
  mark_unused(start, size);
  entry.is_resident = discards_first || !system.discard(start, size);
}

bool Pages::hand_back(Lock& lock, Returns& returns) noexcept {
  const std::span entries(returns.entries_.data(), std::exchange(returns.count_, 0));
  if (entries.empty()) return false;
  const ForkSafeMutex::UnlockedOperation operation(*lock.mutex());
  {
    const Unlocked unlocked(lock);
    for (Returns::Entry& entry : entries) return_to_system(entry);
  }
  bool took_some = false;
  for (const Returns::Entry& entry : entries) {
    states_.unavailable.erase(entry.pages);
    leaving_ -= entry.resident_pages;
    const bool was_to_unmap = !states_.mapped.contains(entry.pages.begin);
    if (was_to_unmap == entry.is_mapped) set_mapped(entry.pages, entry.is_mapped);
    if (entry.is_resident) states_.resident.insert(entry.pages);
    took_some |= !entry.is_mapped || (!was_to_unmap && !entry.is_resident);
  }
  return took_some;
}

}  // namespace memplan::detail
