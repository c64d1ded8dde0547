#pragma once

#include <vector>

#include "replay/schedule.h"

namespace memplan::detail {

/// Which allocations of a run that spills are better off in a file. Keeping one in memory saves
/// writing and reading it once, however long it lives. So the briefest are kept first.
class IdleBuffers {
 public:
  /// The schedule must outlive it. Those that are kept hold at most `memory_bytes` at once.
  IdleBuffers(const Schedule& schedule, std::uint64_t memory_bytes);

  /// Call it for each allocation. False from where the run has left its plan.
  bool is_next(std::uint64_t size);

 private:
  const std::vector<std::uint64_t>& sizes_;
  std::vector<bool> is_idle_;
  std::size_t next_ = 0;
};

}  // namespace memplan::detail
