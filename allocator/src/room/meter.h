#pragma once

#include <atomic>
#include <cstdint>

#include "base/fork_safe_mutex.h"
#include "pool/pool.h"

namespace memplan::detail {

/// Counts what the process's large tensors hold, and measures what it holds *outside* them: the
/// kernel's figure for its anonymous memory, less the pool's pages that have memory behind them.
/// The gate's lock guards it. A function that is given the lock lets go of it to ask the system.
class Meter {
 public:
  explicit Meter(Pool& pool) : pool_(pool), system_(pool.system()) {}

  /// A tensor counts from its grant, although the pool only knows of it once it has served it.
  void note_granted(std::uint64_t size) { granted_ += size; }
  void note_served(std::uint64_t size) { served_ = std::min(served_ + size, granted_); }
  std::uint64_t used_bytes() const { return pool_.used_bytes() + unpooled() + granted_ - served_; }
  std::uint64_t unpooled() const { return unpooled_bytes.load(std::memory_order_relaxed); }
  /// At least what tensors and the pool's free pages take.
  std::uint64_t resident_bytes(Lock& lock) const;

  /// The kernel's latest figure.
  std::uint64_t anonymous_bytes() const { return anonymous_; }
  std::uint64_t outside_bytes() const { return outside_; }
  /// Raises the figure if the process has certainly grown. It takes microseconds.
  void glance(Lock& lock);
  /// Samples if that has not taken more than one part in `share` of a core, and otherwise glances.
  void look(Lock& lock, double share);
  /// Has malloc give its free pages back, and samples.
  void trim(Lock& lock);
  /// Whether the process has grown enough since the last trim for another to be of use.
  bool has_grown() const;
  /// The same, unless trims would then take too much of the time.
  bool is_worth_trimming(Seconds now) const { return has_grown() && now >= next_trim_; }
  /// Says that this much may have gone back to malloc, which keeps it.
  void note_freed_heap(std::uint64_t bytes) { trimmed_to_ = less(trimmed_to_, bytes); }

  /// Large tensors that malloc serves. Relaxed: whatever passes such a tensor on publishes it.
  std::atomic<std::uint64_t> unpooled_bytes{0};

 private:
  /// The pool may change while it is measured, so the truth lies in the range.
  Range measure(Lock& lock, bool is_exact);
  void sample(Lock& lock);

  Pool& pool_;
  System& system_;
  std::uint64_t granted_ = 0;  // Both since the start.
  std::uint64_t served_ = 0;
  std::uint64_t anonymous_ = 0;
  std::uint64_t outside_ = 0;
  std::uint64_t latest_most_ = 0;
  std::uint64_t trimmed_to_ = 0;
  Seconds measured_at_ = Seconds::min();
  Seconds sampled_at_ = Seconds::min();
  Seconds sampling_time_{0};
  Seconds next_trim_{0};
};

}  // namespace memplan::detail
