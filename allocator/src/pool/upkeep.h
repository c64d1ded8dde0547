#pragma once

#include <cstdint>
#include <functional>
#include <set>

#include "base/fork_safe_mutex.h"
#include "base/system.h"
#include "memplan/options.h"
#include "pool/pool.h"

namespace memplan::detail {

/// Keeps the times of a pool's background work: sweeping idle pages, looking for written ones, and
/// trimming malloc's heap after a model has gone. Thread-safe.
class Upkeep {
 public:
  /// Applies one model's options to the shared pool while it lives. The last to go trims the pool.
  class Subscription {
   public:
    Subscription(Upkeep& upkeep, const Options& options);
    Subscription(const Subscription&) = delete;
    Subscription& operator=(const Subscription&) = delete;
    ~Subscription();

    /// At most the container's or the machine's memory, so no plan can ask for an absurd arena.
    std::uint64_t budget() const { return std::min(budget_, upkeep_.pool_.memory_bytes()); }

   private:
    Upkeep& upkeep_;
    const double idle_seconds_;
    const bool huge_pages_;
    std::uint64_t budget_;
  };

  /// `wake` is called, with no lock held, when do_what_is_due() should be called early.
  Upkeep(System& system, Pool& pool, std::function<void()> wake);

  /// Has Pool::look() called shortly.
  void look_soon() noexcept;

  /// Gives back the free pages of the pool and of malloc's heap, at once.
  void trim() noexcept;

  /// Returns the time until more is due.
  Seconds do_what_is_due() noexcept;

 private:
  Seconds sweep_interval() const;

  System& system_;
  Pool& pool_;
  const std::function<void()> wake_;

  ForkSafeMutex mutex_;  // Guards all that follows.
  std::multiset<double> idle_seconds_;
  Seconds last_sweep_;
  Seconds next_look_ = Seconds::max();
  Seconds look_interval_{0};
  int heap_trims_due_ = 0;  // One at each sweep.
};

}  // namespace memplan::detail
