#pragma once

#include <atomic>
#include <cstdint>

#include "base/system.h"
#include "replay/run_report.h"

namespace memplan::detail {

/// What threads that never open a run allocate, counted only while some run is watching.
struct Elsewhere {
  // Relaxed: they publish no data.
  static inline constinit std::atomic<int> watchers{0};
  static inline constinit std::atomic<std::uint64_t> bytes{0};
  static inline constinit thread_local bool thread_opens_runs = false;

  static void note_allocation(std::uint64_t size) {
    if (watchers.load(std::memory_order_relaxed) > 0 && !thread_opens_runs) [[unlikely]] {
      bytes.fetch_add(size, std::memory_order_relaxed);
    }
  }
};

/// What only LibTorch can tell. Either may be null.
struct HostSigns {
  std::uint64_t (*autograd_nodes)() = nullptr;  ///< Made by the calling thread, ever.
  bool (*is_displaced)() = nullptr;
};

/// Notes what goes on around one model's runs. Thread-safe.
class RunObserver {
 public:
  RunObserver(System& system, HostSigns signs) : system_(system), signs_(signs) {}

  /// On the run's thread. end() must follow.
  void begin(RunReport& run) noexcept;
  void end(RunReport& run) noexcept;

 private:
  System& system_;
  const HostSigns signs_;
  // Relaxed: they publish no data.
  std::atomic<std::uint64_t> runs_{0};
  std::atomic<bool> is_suspicious_{false};
};

}  // namespace memplan::detail
