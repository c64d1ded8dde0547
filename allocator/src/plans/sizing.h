#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "base/fork_safe_mutex.h"
#include "plans/class_key.h"
#include "replay/scale.h"

namespace memplan::detail {

/// Turns a request's shape into sizes, for one model. Thread-safe.
class Sizing {
 public:
  static Stretch stretch_for(const InputShape& traced, const InputShape& request);

  /// Learns from a trace, and if the model's shapes vary, restates it to suit its whole class.
  void fit_to_class(const ClassKey& key, Trace& trace, bool shapes_vary);

 private:
  struct TracedSizes {
    int size_step = -1;
    std::vector<std::uint64_t> sizes;
  };

  ForkSafeMutex mutex_;
  std::array<TracedSizes, 2> last_sizes_;  // From the last two size steps that were planned.
};

}  // namespace memplan::detail
