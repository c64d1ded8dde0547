#pragma once

#include <cstdint>

#include "base/fork_safe_mutex.h"
#include "pool/address_space.h"
#include "pool/page_states.h"

namespace memplan::detail {

/// Which chunks of a pool the program really writes. A huge page is resident as a whole, so memory
/// starts on small pages, and a chunk moves once the kernel shows it nearly full.
/// The pool's lock guards it. A call that takes the lock lets go of it for a while.
class HugePages {
 public:
  HugePages(const AddressSpace& space, PageStates& states) : space_(space), states_(states) {}

  void reserve(std::uint64_t end_page) { dense_.reserve(space_.chunks_around({0, end_page}).end); }
  void veto(int change) { vetoes_ += change; }

  std::uint64_t dense_chunks_in(Range chunks) const { return dense_.count(chunks); }

  /// Looks at the chunks in use that are not known to be dense. True if some are still not.
  bool look(Lock& lock);

  /// Such pages cannot be given back: the move would fill them again.
  bool is_moving(Range pages) const {
    return pages.begin < moving_.end && moving_.begin < pages.end;
  }

  /// Notes that pages are leaving. Returns the pages of the dense chunks that they touch, which
  /// must go back to small pages: the kernel would fill each again around what stays.
  Range dissolve(Range pages);

  /// Notes that a dense chunk's memory is about to leave it, or has come to it.
  void note_departure(std::uint64_t chunk) { dense_.erase({chunk, chunk + 1}); }
  void note_arrival(std::uint64_t chunk) { dense_.insert({chunk, chunk + 1}); }

  /// The part of newly mapped pages that can be huge from the start, in place of dense chunks that
  /// left. Memory that only moves about the pool is then not faulted in page by page.
  Range spend_credit(Range pages);
  void forget_credit() { credit_ = 0; }

  /// Makes the spare pages of a busy dense chunk fresh, so that a sweep leaves the chunk whole.
  void keep_busy_chunks_fresh();

 private:
  bool is_nearly_full(std::uint64_t pages) const;
  bool is_candidate(std::uint64_t chunk) const;
  std::uint64_t end_chunk() const;

  const AddressSpace& space_;
  PageStates& states_;
  PageSet dense_;  // By chunk.
  Range moving_;   // Pages. Only one thread looks.
  std::uint64_t credit_ = 0;
  int vetoes_ = 0;
};

}  // namespace memplan::detail
