#pragma once

#include <atomic>
#include <cstdint>
#include <optional>

#include "base/range.h"
#include "pool/pool.h"

namespace memplan::detail {

/// Measures what the process holds besides its large tensors: the kernel's figure for its anonymous
/// memory, less the pool's pages that have memory behind them. Each result is empty if the system
/// cannot tell. It takes the pool's lock, so no other may be held. Thread-safe.
class Meter {
 public:
  /// The pool may change while it is measured, so the truth lies between these.
  struct Sample {
    std::uint64_t low = 0;
    std::uint64_t high = 0;
  };

  /// `unpooled_bytes` are large tensors that malloc serves.
  Meter(Pool& pool, const std::atomic<std::uint64_t>& unpooled_bytes)
      : pool_(pool), unpooled_bytes_(unpooled_bytes) {}

  /// It takes microseconds, and is too low by the pages that runs have not written yet.
  std::optional<std::uint64_t> at_least() const {
    const Sample before = in_tensors(0);
    const std::uint64_t all = pool_.system().anonymous_bytes();
    if (all == 0) return {};
    return less(all, std::max(before.high, in_tensors(0).high));
  }

  /// It takes up to a millisecond for each GiB of the pool.
  std::optional<Sample> exactly() const {
    const Sample before = in_tensors(pool_.unwritten_bytes());
    const std::uint64_t all = pool_.system().anonymous_bytes();
    if (all == 0) return {};
    const Sample after = in_tensors(pool_.unwritten_bytes());
    return Sample{less(all, std::max(before.high, after.high)),
                  less(all, std::min(before.low, after.low))};
  }

 private:
  // Pages that are being given back may have gone already.
  Sample in_tensors(std::uint64_t unwritten) const {
    const Pool::Usage usage = pool_.usage();
    const std::uint64_t staying =
        less(usage.resident_bytes, unwritten) + unpooled_bytes_.load(std::memory_order_relaxed);
    return {staying, staying + usage.leaving_bytes};
  }

  Pool& pool_;
  const std::atomic<std::uint64_t>& unpooled_bytes_;
};

}  // namespace memplan::detail
