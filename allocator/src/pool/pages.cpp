#include "pool/pages.h"

#include <algorithm>
#include <new>

#include "pool/scrub.h"

namespace memplan::detail {
namespace {

// Held tensors can leave thousands of shorter runs of resident pages. Asking the kernel about each
// would take too long, so those count as written.
constexpr std::uint64_t min_bytes_asked_about = 256 << 10;

// A smaller gap is not worth a mapping. Its memory goes back, and its addresses stay mapped.
constexpr std::uint64_t min_gap_bytes = 64 << 10;

}  // namespace

Range Pages::place_in(Range hole, std::uint64_t size) const {
  const std::uint64_t end = std::min(hole.end, System::address_room);
  for (std::uint64_t begin = hole.begin; begin <= end && size <= end - begin;) {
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
  for (PageSet* set :
       {&states_.mapped, &states_.resident, &states_.recently_used, &states_.unavailable}) {
    set->reserve(space_.page_below(end));
  }
  states_.offered_chunks.reserve(end / huge_page_bytes);
  huge_pages_.reserve(end / huge_page_bytes);
  space_.raise_extent(end);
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
  mappings_ += (mapped ? 1 : -1) * (1 - mapped_neighbours(pages));
  mapped ? states_.mapped.insert(pages) : states_.mapped.erase(pages);
}

Range Pages::claim(Range block) noexcept {
  states_.resident.insert(space_.pages_around(block));
  states_.offered_chunks.erase(space_.chunks_around(space_.pages_around(block)));
  if (covers(block)) return {};
  Range claim = pages_needed_by(block);
  // Mapping the rest of the chunk saves small blocks a call each, and lets the chunk become huge.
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
        huge_pages_.replace_dissolved({run.begin, std::min(run.end, space_.page_above(block.end))});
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

bool Pages::unmap(std::byte* start, std::uint64_t size) const {
  mark_live(start, size);  // The addresses' next owner must not find them poisoned.
  if (space_.system().unmap(start, size)) return true;
  mark_unused(start, size);
  return false;
}

// Unmapping and discarding stand in for each other: locked pages cannot be discarded, and a process
// with too many mappings cannot split one.
void Pages::give_back(Lock& lock, Range pages) noexcept {
  System& system = space_.system();
  std::byte* const start = space_.page_at(pages.begin);
  const std::uint64_t size = space_.bytes_of(pages.size());
  const bool makes_gap = mapped_neighbours(pages) == 2;
  const bool may_unmap = !makes_gap || may_make_gap();
  const bool unmaps_first = may_unmap && (!makes_gap || size >= min_gap_bytes);
  const std::uint64_t resident = states_.resident.count(pages);
  if (!unmaps_first && resident == 0) return;

  // The states change now, so that no other thread gives back more pages in place of these.
  const ForkSafeMutex::UnlockedOperation operation(*lock.mutex());
  const Range huge = huge_pages_.dissolve(pages);
  leaving_ += resident;
  states_.unavailable.insert(pages);
  states_.resident.erase(pages);
  if (unmaps_first) set_mapped(pages, false);
  lock.unlock();
  if (!huge.empty()) {
    system.prefer_small_pages(space_.page_at(huge.begin), space_.bytes_of(huge.size()));
    if (huge.begin < pages.begin) system.split_huge_page(start);
    if (huge.end > pages.end) system.split_huge_page(space_.page_at(pages.end - 1));
  }
  bool is_unmapped = unmaps_first && unmap(start, size);
  const bool is_discarded = !is_unmapped && system.discard(start, size);
  if (!is_discarded && !unmaps_first && may_unmap) is_unmapped = unmap(start, size);
  lock.lock();
  leaving_ -= resident;
  states_.unavailable.erase(pages);
  if (is_unmapped != unmaps_first) set_mapped(pages, !is_unmapped);
  if (!is_unmapped && !is_discarded) states_.resident.insert(pages);
}

System::Mapping Pages::move(Lock& lock, std::uint64_t spare, std::uint64_t vacant) noexcept {
  const Range from = space_.pages_of_chunk(spare);
  const Range to = space_.pages_of_chunk(vacant);
  huge_pages_.note_departure(spare);
  huge_pages_.note_departure(vacant);
  states_.unavailable.insert(from);
  states_.unavailable.insert(to);
  states_.resident.erase(from);
  set_mapped(from, false);
  lock.unlock();
  mark_live(space_.page_at(from.begin), huge_page_bytes);  // For the addresses' next owner.
  const bool has_moved =
      space_.system().move(space_.page_at(from.begin), space_.page_at(to.begin), huge_page_bytes);
  lock.lock();
  states_.unavailable.erase(from);
  if (has_moved) {
    states_.unavailable.erase(to);
    huge_pages_.note_arrival(vacant);
    return System::Mapping::done;
  }
  mark_live(space_.page_at(to.begin), huge_page_bytes);
  set_mapped(to, false);
  incoming_ += to.size();
  return map(lock, to, {space_.bytes_of(to.begin), space_.bytes_of(to.end)});
}

// No block may lie here until the call has returned: the kernel could drop what it wrote before.
void Pages::offer(Lock& lock, Range chunks) noexcept {
  const Range pages = space_.pages_of(chunks);
  const ForkSafeMutex::UnlockedOperation operation(*lock.mutex());
  ++offers_under_way_;
  states_.unavailable.insert(pages);
  lock.unlock();
  space_.system().offer(space_.page_at(pages.begin), space_.bytes_of(pages.size()));
  lock.lock();
  states_.unavailable.erase(pages);
  states_.offered_chunks.insert(chunks);
  --offers_under_way_;
}

void Pages::wait_for_offers(Lock& lock) const {
  lock.mutex()->wait_for_unlocked_operations(offers_under_way_);
}

}  // namespace memplan::detail
