#include "pool/free_pages.h"

#include <algorithm>

namespace memplan::detail {
namespace {

// A moved chunk stays one of the process's mappings, so only the lowest 16 GB receive any.
constexpr std::uint64_t max_receiving_chunk = 8192;

}  // namespace

// The pages that no block needs, even as its guard.
Range FreePages::pages_in(Range hole) const {
  return {hole.begin == Pages::origin ? 0 : space_.page_above(hole.begin + Pages::guard_bytes),
          space_.page_below(std::min(hole.end - Pages::guard_bytes, space_.extent()))};
}

// Shows `choose` the pages of each hole from `position` on, until it returns some of them.
template <class Choose>
Range FreePages::search(Position& position, BlockMap::Holes holes, Choose choose) {
  Range chosen;
  blocks_.visit_free(holes, position.hole, [&](Range hole) {
    Range pages = pages_in(hole);
    if (hole.begin == position.hole.begin) pages.end = std::min(pages.end, position.end_page);
    chosen = choose(pages);
    if (!chosen.empty()) position = {hole, chosen.begin};
    return !chosen.empty();
  });
  return chosen;
}

bool FreePages::is_within(const Allowance& allowance) const {
  return pages_.resident_bytes() <= allowance.resident_bytes &&
         pages_.mapped_bytes() <= allowance.mapped_bytes;
}

// The highest run of free pages that should go, while the pool is not within the allowance.
Range FreePages::last_surplus_in(Range pages, const Allowance& allowance) const {
  const PageStates& states = pages_.states();
  const HugePages& huge_pages = pages_.huge_pages();
  const auto returnable = [&](std::uint64_t word) -> std::uint64_t {
    if (huge_pages.is_collapsing(word * PageSet::word_bits / space_.chunk_pages())) return 0;
    return states.mapped.word(word) & ~states.unavailable.word(word) &
           ~(allowance.keeps_recently_used ? states.recently_used.word(word) : 0);
  };
  for (Range run = PageSet::last_run_of(pages, returnable); !run.empty();
       run = PageSet::last_run_of({pages.begin, run.begin}, returnable)) {
    if (pages_.mapped_bytes() > allowance.mapped_bytes) return run;
    const std::uint64_t top = states.resident.last_run(run).end;
    if (top == run.begin) continue;
    const std::uint64_t excess =
        space_.page_above(pages_.resident_bytes() - allowance.resident_bytes);
    std::uint64_t begin = top - std::min(excess, top - run.begin);
    // A huge page goes as a whole, or the rest of it would be left on small pages.
    const Range chunk = space_.chunks_around({begin, begin + 1});
    if (huge_pages.is_dense(chunk.begin)) begin = space_.pages_of(chunk).begin;
    return {std::max(begin, run.begin), run.end};
  }
  return {};
}

void FreePages::give_back(Lock& lock, const Allowance& allowance, BlockMap::Holes holes) {
  Position position{.hole = {0, space_.bytes_of(1)}};
  while (!is_within(allowance)) {
    pages_.wait_for_offers(lock);
    if (is_within(allowance)) return;
    const Range surplus =
        search(position, holes, [&](Range pages) { return last_surplus_in(pages, allowance); });
    if (surplus.empty()) return;
    pages_.give_back(lock, surplus);
  }
}

void FreePages::give_back_within(Lock& lock, Range range) {
  Range wanted = space_.pages_around(range);
  for (std::uint64_t end = range.end; end > std::max(range.begin, Pages::origin);) {
    const Block* const block = blocks_.find(end - 1);
    const Range place = block != nullptr ? block->range : Range{blocks_.end(), UINT64_MAX};
    const Range pages = block == nullptr || block->free ? pages_in(place) : Range();
    const Range run = last_surplus_in(
        {std::max(pages.begin, wanted.begin), std::min(pages.end, wanted.end)}, Allowance());
    if (run.empty()) {
      end = place.begin;
    } else {
      wanted.end = run.begin;
      pages_.give_back(lock, run);
    }
  }
}

bool FreePages::is_untouched_by_calls(std::uint64_t chunk) const {
  return !pages_.huge_pages().is_collapsing(chunk) &&
         pages_.states().unavailable.count(space_.pages_of_chunk(chunk)) == 0;
}

// Where the pool has nothing mapped, other code may have. An offer would lose that code's data.
bool FreePages::should_offer(std::uint64_t chunk, Offer which) const {
  const PageStates& states = pages_.states();
  const HugePages& huge_pages = pages_.huge_pages();
  if (states.offered_chunks.contains(chunk)) return false;
  const Offer kind = !huge_pages.is_dense(chunk) ? Offer::unexamined_chunks
                     : huge_pages.are_granted()  ? Offer::huge_chunks
                                                 : Offer::all_chunks;
  return kind <= which && states.mapped.contains_all(space_.pages_of_chunk(chunk)) &&
         is_untouched_by_calls(chunk);
}

// Only whole chunks are offered, since the kernel splits a huge page that is offered in part.
void FreePages::offer(Lock& lock, Offer which) {
  const auto last_run_to_offer = [&](Range pages) {
    const Range chunks = space_.chunks_within(pages);
    std::uint64_t end = chunks.end;
    while (end > chunks.begin && !should_offer(end - 1, which)) --end;
    std::uint64_t begin = end;
    while (begin > chunks.begin && should_offer(begin - 1, which)) --begin;
    return space_.pages_of({begin, end});
  };
  Position position{.hole = {0, huge_page_bytes}};
  while (true) {
    const Range pages = search(position, BlockMap::Holes::all, last_run_to_offer);
    if (pages.empty()) return;
    pages_.offer(lock, space_.chunks_within(pages));
  }
}

// A failed move leaves a chunk unmapped for a moment, so none may hold a neighbour's guard.
FreePages::Chunks FreePages::vacant_chunks_in(Range block) const {
  Chunks vacant;
  const Range chunks = space_.chunks_within({space_.page_above(block.begin + Pages::guard_bytes),
                                             space_.page_below(block.end - Pages::guard_bytes)});
  const std::uint64_t end = std::min(chunks.end, max_receiving_chunk);
  for (auto chunk = chunks.begin; chunk < end && vacant.size() < Chunks::static_capacity; ++chunk) {
    if (pages_.states().resident.count(space_.pages_of_chunk(chunk)) == 0) vacant.push_back(chunk);
  }
  return vacant;
}

System::Mapping FreePages::fill(Lock& lock, const Chunks& vacant, std::uint64_t resident_bytes) {
  const auto last_written_chunk = [&](Range pages) {
    const Range chunks = space_.chunks_within(pages);
    for (std::uint64_t chunk = chunks.end; chunk-- > chunks.begin;) {
      if (pages_.huge_pages().is_dense(chunk) && is_untouched_by_calls(chunk)) {
        return space_.pages_of_chunk(chunk);
      }
    }
    return Range();
  };
  Position position{.hole = {0, huge_page_bytes}};
  for (const std::uint64_t chunk : vacant) {
    if (pages_.resident_bytes() <= resident_bytes || !pages_.may_make_gap()) break;
    if (!is_untouched_by_calls(chunk)) continue;
    const Range spare = search(position, BlockMap::Holes::all, last_written_chunk);
    if (spare.empty()) break;
    const System::Mapping mapping = pages_.move(lock, space_.chunks_within(spare).begin, chunk);
    if (mapping != System::Mapping::done) return mapping;
  }
  return System::Mapping::done;
}

}  // namespace memplan::detail
