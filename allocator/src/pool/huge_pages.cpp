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

bool HugePages::may_be_dense(std::uint64_t chunk) const {
  const Range pages = space_.pages_of_chunk(chunk);
  return !dense_.contains(chunk) && states_.mapped.contains_all(pages) &&
         is_nearly_full(states_.resident.count(pages)) && states_.unavailable.count(pages) == 0;
}

void HugePages::examine(Lock& lock, std::uint64_t chunk) {
  std::byte* const start = space_.at(chunk * huge_page_bytes);
  lock.unlock();
  const std::uint64_t written = space_.system().written_bytes(start);
  lock.lock();
  if (!is_nearly_full(space_.page_below(written)) || !may_be_dense(chunk)) return;
  dense_.insert({chunk, chunk + 1});
  if (vetoes_ > 0) {
    are_granted_ = false;
    return;
  }
  // Blocks may come and go in the chunk meanwhile, because the call changes no byte.
  const ForkSafeMutex::UnlockedOperation operation(*lock.mutex());
  collapsing_ = chunk;
  lock.unlock();
  const bool is_granted = space_.system().move_to_huge_pages(start, huge_page_bytes);
  lock.lock();
  collapsing_.reset();
  are_granted_ = is_granted;
  states_.offered_chunks.erase({chunk, chunk + 1});  // The copy counts as a write.
}

Range HugePages::dissolve(Range pages) {
  const Range chunks = space_.chunks_around(pages);
  const std::uint64_t count = dense_.count(chunks);
  if (count == 0) return {};
  const Range whole = space_.chunks_within(pages);
  // A chunk at either end that was not dense may hold addresses that are not the pool's.
  const Range touched = {dense_.contains(chunks.begin) ? chunks.begin : whole.begin,
                         dense_.contains(chunks.end - 1) ? chunks.end : whole.end};
  dissolved_ += count;
  dense_.erase(chunks);
  return space_.pages_of(touched);
}

Range HugePages::replace_dissolved(Range new_pages) {
  Range chunks = space_.chunks_within(new_pages);
  if (chunks.empty() || vetoes_ > 0) return {};
  chunks.end = std::min(chunks.end, chunks.begin + dissolved_);
  dissolved_ -= chunks.size();
  dense_.insert(chunks);
  return space_.pages_of(chunks);
}

void HugePages::keep_busy_chunks_whole() {
  for (std::uint64_t chunk = 0; chunk < space_.end_chunk(); ++chunk) {
    const Range pages = space_.pages_of_chunk(chunk);
    if (dense_.contains(chunk) && is_nearly_full(states_.recently_used.count(pages))) {
      states_.recently_used.insert(pages);
    }
  }
}

}  // namespace memplan::detail
