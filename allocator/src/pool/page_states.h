#pragma once

#include "pool/page_set.h"

namespace memplan::detail {

/// What a pool knows of each page. Guarded by its lock.
struct PageStates {
  PageSet mapped;
  /// Handed out since it was last given back, so there may be memory behind it.
  PageSet resident;
  /// In use at some time since the last sweep.
  PageSet fresh;
  /// A system call on it is under way, or other code has mapped it. No new block may touch it.
  PageSet unavailable;
};

}  // namespace memplan::detail
