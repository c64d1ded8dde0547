#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "base/fork_safe_mutex.h"
#include "base/system.h"
#include "estimates/heap_history.h"
#include "estimates/size_curve.h"

namespace memplan::detail {

/// All that is known of one kind of request. Thread-safe.
class RequestHistory {
 public:
  struct Forecast {
    std::optional<SizeCurve::Forecast> tensors;
    HeapHistory::Forecast heap;
    std::optional<Seconds> work;   ///< The CPU time of its threads.
    bool has_new_numbers = false;  ///< A numeric argument is far from all that it has been.
  };
  struct Outcome {
    bool completed = false;
    std::optional<std::uint64_t> tensor_bytes;  ///< Left out where a plan says it better.
    std::optional<HeapHistory::Measurement> heap;
    Seconds work{0};
  };

  Forecast forecast(const RequestSizes& sizes) const;
  bool has_samples() const;
  /// True if there is something new to store.
  bool learn(const RequestSizes& sizes, const Outcome& outcome);
  void settle(std::uint64_t level_bytes, bool is_all);

  /// Without its name.
  RequestRecord record() const;
  void add(const RequestRecord& record);

 private:
  void note_numbers(const std::vector<double>& numbers);

  SizeCurve tensors_;
  SizeCurve work_;  // In nanoseconds.
  HeapHistory heap_;
  std::vector<std::pair<double, double>> number_logs_;  // The least and the most of each.
  mutable ForkSafeMutex mutex_;                         // Guards all above.
};

}  // namespace memplan::detail
