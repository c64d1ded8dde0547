#include "pool/huge_pages.h"

#include <algorithm>

namespace memplan::detail {
namespace {

// At most one part in this many of a huge page is unwritten, which bounds what it wastes.
constexpr std::uint64_t tolerated_unwritten_share = 8;

}  // namespace

bool HugePages::is_nearly_full(std::uint64_t pages) const {
  return space_.chunk_pages() - pages <= space_.chunk_pages() / tolerated_unwritten_share;
}

bool HugePages::is_candidate(std::uint64_t chunk) const {
  const Range pages = space_.pages_of({chunk, chunk + 1});
  return !dense_.contains(chunk) && states_.mapped.contains_all(pages) &&
         is_nearly_full(states_.resident.count(pages)) && states_.unavailable.count(pages) == 0;
}

std::uint64_t HugePages::end_chunk() const {
  return space_.extent() / huge_page_bytes;
}

bool HugePages::look(Lock& lock) {
  bool some_are_sparse = false;
  for (std::uint64_t chunk = 0; chunk < end_chunk(); ++chunk) {
    if (!is_candidate(chunk)) continue;
    std::byte* const start = space_.at(chunk * huge_page_bytes);
    lock.unlock();
    const bool is_dense = is_nearly_full(space_.page_below(space_.system().written_bytes(start)));
    lock.lock();
    some_are_sparse |= !is_dense;
    if (!is_dense || !is_candidate(chunk)) continue;
    dense_.insert({chunk, chunk + 1});
    if (vetoes_ > 0) continue;
    // Blocks may come and go meanwhile: the call changes no byte.
    const ForkSafeMutex::UnlockedOperation operation(*lock.mutex());
    moving_ = space_.pages_of({chunk, chunk + 1});
    lock.unlock();
    space_.system().move_to_huge_pages(start, huge_page_bytes);
    lock.lock();
    moving_ = {};
  }
  return some_are_sparse;
}

Range HugePages::dissolve(Range pages) {
  const Range chunks = space_.chunks_around(pages);
  const std::uint64_t count = dense_.count(chunks);
  if (count == 0) return {};
  const Range whole = space_.chunks_within(pages);
  // A chunk at either end that was not dense may hold addresses that are not the pool's.
  const Range touched = {dense_.contains(chunks.begin) ? chunks.begin : whole.begin,
                         dense_.contains(chunks.end - 1) ? chunks.end : whole.end};
  credit_ += count;
  dense_.erase(chunks);
  return space_.pages_of(touched);
}

Range HugePages::spend_credit(Range pages) {
  Range chunks = space_.chunks_within(pages);
  if (chunks.empty() || vetoes_ > 0) return {};
  chunks.end = std::min(chunks.end, chunks.begin + credit_);
  credit_ -= chunks.size();
  dense_.insert(chunks);
  return space_.pages_of(chunks);
}

void HugePages::keep_busy_chunks_fresh() {
  for (std::uint64_t chunk = 0; chunk < end_chunk(); ++chunk) {
    const Range pages = space_.pages_of({chunk, chunk + 1});
    if (dense_.contains(chunk) && is_nearly_full(states_.fresh.count(pages))) {
      states_.fresh.insert(pages);
    }
  }
}

}  // namespace memplan::detail
