#include "core/pool_user.h"

#include <unistd.h>

#include <algorithm>

#include "core/scrub.h"

namespace memplan::detail {

PoolUser::PoolUser(const Options& options)
    : budget_(std::min<std::uint64_t>(options.pool_budget,
                                      sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE))),
      idle_time_(options.idle_seconds) {
  if (options.fill_freed) fill_freed_bytes.store(true, std::memory_order_relaxed);
}

}  // namespace memplan::detail
