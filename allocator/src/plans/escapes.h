#pragma once

#include <cstdint>
#include <unordered_set>

#include "base/fork_safe_mutex.h"
#include "replay/run_report.h"

namespace memplan::detail {

/// The buffers of one model that some runs keep and others free. A slice that is kept splits its
/// arena, so plans give these no slot. A buffer is known by its origin and by how many that origin
/// made before it, which holds across shapes. Thread-safe.
class Escapes {
 public:
  /// Notes the slices that a completed run kept.
  void learn(const RunReport& run);
  void forget();

  /// Drops the frees of the known buffers, so that they are planned as outputs are.
  void place_apart(Trace& trace) const;

 private:
  mutable ForkSafeMutex mutex_;
  std::unordered_set<std::uint64_t> names_;
};

}  // namespace memplan::detail
