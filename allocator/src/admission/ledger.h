#pragma once

#include <atomic>
#include <cstdint>
#include <functional>

#include "admission/budget.h"
#include "admission/holdings.h"
#include "admission/queue.h"
#include "base/fork_safe_mutex.h"
#include "pool/pool.h"

namespace memplan::detail {

/// The books of admission, and the one lock that guards them. The gate decides by them, and the
/// memory watch keeps them true to the kernel's figures.
struct Ledger {
  /// `in_child` runs in a child of fork(), with the lock held.
  Ledger(Pool& its_pool, std::function<void()> in_child)
      : pool(its_pool), mutex(this, std::move(in_child)) {}

  Budget::Usage usage(Seconds now) const {
    const std::uint64_t unpooled = holdings.unpooled_bytes().load(std::memory_order_relaxed);
    return {pool.used_bytes() + unpooled + granted_bytes, now};
  }
  std::uint64_t served_ever() const { return granted_ever - granted_bytes; }
  void set_ceiling(std::uint64_t bytes) {
    pool_ceiling.store(less(bytes, holdings.unpooled_bytes().load(std::memory_order_relaxed)),
                       std::memory_order_relaxed);
  }

  Pool& pool;
  /// The most that the pool may keep resident. Relaxed: it publishes no data.
  std::atomic<std::uint64_t> pool_ceiling{boundless_bytes};

  Queue queue;
  Budget budget{queue};
  Holdings holdings;
  std::uint64_t granted_bytes = 0;  ///< To allocations that the pool has yet to serve.
  std::uint64_t granted_ever = 0;

  /// The one request that has been open since it started, if there is one, and the most that the
  /// process has held outside tensors since.
  const Ticket* sole_request = nullptr;
  std::uint64_t outside_peak = 0;
  bool watches_sole_closely = false;

  mutable ForkSafeMutex mutex;
};

}  // namespace memplan::detail
