#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "base/fork_safe_mutex.h"
#include "pool/address_space.h"
#include "pool/page_states.h"

namespace memplan::detail {

/// Decides which chunks of a pool go on huge pages. A huge page is resident as a whole, so memory
/// starts on small pages. A chunk is *dense* once the kernel has shown it nearly full, and is then
/// *collapsed*: the kernel copies it into one huge page. The pool's lock guards this.
class HugePages {
 public:
  HugePages(const AddressSpace& space, PageStates& states) : space_(space), states_(states) {}

  void reserve(std::uint64_t end_chunk) { dense_.reserve(end_chunk); }
  void veto(int change) { vetoes_ += change; }

  bool is_dense(std::uint64_t chunk) const { return dense_.contains(chunk); }
  std::uint64_t dense_chunks_in(Range chunks) const { return dense_.count(chunks); }
  /// Whether dense chunks do get huge pages, judging by the last one.
  bool are_granted() const { return are_granted_; }

  /// Whether the chunk was handed out nearly whole, and is not yet known to be dense.
  bool may_be_dense(std::uint64_t chunk) const;
  /// Asks the kernel about such a chunk, and collapses it if it is dense. It lets go of the lock
  /// meanwhile. Only one thread may call it.
  void examine(Lock& lock, std::uint64_t chunk);
  /// Such a chunk cannot be given back, since the collapse would fill it again.
  bool is_collapsing(std::uint64_t chunk) const { return collapsing_ == chunk; }

  /// Notes that pages are being given back. Returns the pages of the dense chunks that they touch,
  /// which must become small pages again, or the kernel would refill each around what stays.
  Range dissolve(Range pages);

  /// Notes that a dense chunk's memory is about to leave it, or has come to it.
  void note_departure(std::uint64_t chunk) { dense_.erase({chunk, chunk + 1}); }
  void note_arrival(std::uint64_t chunk) { dense_.insert({chunk, chunk + 1}); }

  /// Each dense chunk that was given back lets one new chunk be huge from the start, so memory
  /// that only changes its place is not faulted in page by page. Returns those of the new pages.
  Range replace_dissolved(Range new_pages);
  void forget_dissolved(std::uint64_t chunks_kept = 0) {
    dissolved_ = std::min(dissolved_, chunks_kept);
  }

  /// Counts all of a dense chunk as recently used if most of it was, so a sweep leaves it whole.
  void keep_busy_chunks_whole();

 private:
  bool is_nearly_full(std::uint64_t pages) const;

  const AddressSpace& space_;
  PageStates& states_;
  PageSet dense_;  // By chunk.
  std::optional<std::uint64_t> collapsing_;
  std::uint64_t dissolved_ = 0;
  int vetoes_ = 0;
  bool are_granted_ = false;
};

}  // namespace memplan::detail
