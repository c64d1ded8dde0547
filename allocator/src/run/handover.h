#pragma once

#include <atomic>
#include <cstdint>
#include <thread>

#include "base/system.h"

namespace memplan::detail {

/// Lets another thread take a run from its own, which may be idle for hours. The run's thread pays
/// two plain stores for each use, and the rare taker pays for the fence that orders them.
class Handover {
 public:
  /// The run's thread holds one while it touches the run, and only if it is granted.
  class Use {
   public:
    explicit Use(Handover& handover)
        : handover_(handover), was_in_use_(handover.in_use_.load(std::memory_order_relaxed)) {
      handover_.in_use_.store(true, std::memory_order_relaxed);
      // With the taker's fence: either it sees the store above, or granted() sees its ending.
      std::atomic_signal_fence(std::memory_order_seq_cst);
    }
    Use(const Use&) = delete;
    Use& operator=(const Use&) = delete;
    // Release: publishes all that the thread did to the run.
    ~Use() { handover_.in_use_.store(was_in_use_, std::memory_order_release); }

    bool granted() const { return !handover_.has_ended(); }

   private:
    Handover& handover_;
    const bool was_in_use_;
  };

  // Relaxed, here and below: an ending publishes no data.
  bool has_ended() const { return ending_.load(std::memory_order_relaxed) != Ending::none; }
  bool has_completed() const {
    return ending_.load(std::memory_order_relaxed) == Ending::completed;
  }
  void end(bool completed) {
    ending_.store(completed ? Ending::completed : Ending::failed, std::memory_order_relaxed);
  }

  /// After end(), on the run's thread. True for the one caller that is to close the run.
  bool take() { return !is_taken_.exchange(true, std::memory_order_relaxed); }

  /// The same on another thread. If it cannot tell that the run is out of use, the run's thread
  /// closes it when it next looks.
  bool take_from_elsewhere(System& system) {
    if (!system.fence_all_threads()) return false;
    // Acquire: pairs with the end of a Use.
    for (int yields = 0; in_use_.load(std::memory_order_acquire); ++yields) {
      if (yields == max_yields) return false;
      std::this_thread::yield();
    }
    return take();
  }

 private:
  enum class Ending : std::uint8_t { none, completed, failed };

  // A use is short, but its thread may wait for this one, or be gone after a fork().
  static constexpr int max_yields = 1000;

  std::atomic<bool> in_use_{false};  // Only the run's thread writes it.
  std::atomic<Ending> ending_{Ending::none};
  std::atomic<bool> is_taken_{false};
};

}  // namespace memplan::detail
