#include "pool/pages.h"
#include "pool/scrub.h"

// Moves written chunks from free ranges to new blocks. Giving one back and faulting another in
// costs about a hundred times as much.

namespace memplan::detail {
namespace {

// A moved chunk stays one of the process's mappings, so only the lowest 16 GB receive any.
constexpr std::uint64_t max_receiving_chunk = 8192;

}  // namespace

// A failed move leaves a chunk unmapped for a moment, so none holds a neighbour's guard.
Pages::Chunks Pages::vacant_chunks_in(Range block) const {
  Chunks vacant;
  if (block.size() < huge_page_bytes + 2 * guard_bytes) return vacant;
  const Range chunks = space_.chunks_within(
      {space_.page_above(block.begin + guard_bytes), space_.page_below(block.end - guard_bytes)});
  const std::uint64_t end = std::min(chunks.end, max_receiving_chunk);
  for (std::uint64_t chunk = chunks.begin; chunk < end && vacant.size() < Chunks::static_capacity;
       ++chunk) {
    if (states_.resident.count(space_.pages_of({chunk, chunk + 1})) == 0) vacant.push_back(chunk);
  }
  return vacant;
}

std::optional<std::uint64_t> Pages::spare_chunk_in(Range free) const {
  if (islands_ >= max_islands) return {};
  const std::uint64_t end = std::min(free.end - guard_bytes, space_.extent());
  const Range chunks =
      space_.chunks_within({space_.page_above(free.begin + guard_bytes), space_.page_below(end)});
  for (std::uint64_t chunk = chunks.end; chunk-- > chunks.begin;) {
    const Range pages = space_.pages_of({chunk, chunk + 1});
    if (huge_pages_.dense_chunks_in({chunk, chunk + 1}) > 0 && !huge_pages_.is_moving(pages) &&
        states_.unavailable.count(pages) == 0) {
      return chunk;
    }
  }
  return {};
}

System::Mapping Pages::move(Lock& lock, std::uint64_t spare, std::uint64_t vacant) noexcept {
  const Range from = space_.pages_of({spare, spare + 1});
  const Range to = space_.pages_of({vacant, vacant + 1});
  if (huge_pages_.is_moving(to)) return System::Mapping::done;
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

}  // namespace memplan::detail
