#pragma once

#include <cstdint>
#include <functional>
#include <set>

#include "base/fork_safe_mutex.h"
#include "base/system.h"
#include "memplan/options.h"
#include "pool/pool.h"

namespace memplan::detail {

/// Decides when a pool is swept, and when it is searched for written pages. Thread-safe.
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
    std::uint64_t budget() const { return budget_; }

   private:
    Upkeep& upkeep_;
    const double idle_seconds_;
    const bool huge_pages_;
    const std::uint64_t budget_;
  };

  /// `wake` is called, with no lock held, when do_what_is_due() should be called early.
  Upkeep(System& system, Pool& pool, std::function<void()> wake);

  void note_growth() noexcept;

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
};

}  // namespace memplan::detail
