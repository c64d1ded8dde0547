#pragma once

#include "pool/page_set.h"

namespace memplan::detail {

/// What a pool knows of each of its pages. The pool's lock guards it.
struct PageStates {
  PageSet mapped;
  /// Handed out since it was last given back, so there may be memory behind it.
  PageSet resident;
  /// In use at some time since the last sweep.
  PageSet recently_used;
  /// A system call on it is under way, or other code has mapped it. No new block may touch it.
  PageSet unavailable;
  /// By chunk. The kernel may take the chunk's memory, and nothing has written to it since.
  PageSet offered_chunks;
};

}  // namespace memplan::detail
