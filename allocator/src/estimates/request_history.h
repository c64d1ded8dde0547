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
    std::optional<Seconds> work;      ///< The CPU time of its threads.
    std::uint64_t certain_bytes = 0;  ///< One like it has run, and this much was too much.
    bool has_new_numbers = false;     ///< A numeric argument is far from all that it has been.
  };
  struct Outcome {
    bool completed = false;
    std::optional<std::uint64_t> tensor_bytes;  ///< Left out where a plan says it better.
    std::optional<HeapHistory::Measurement> heap;
    Seconds work{0};
    std::uint64_t too_large_bytes = 0;  ///< Set if it was refused at an allocation for its size.
  };

  Forecast forecast(const RequestSizes& sizes) const;
  bool has_samples() const;
  /// True if there is something new to store.
  bool learn(const RequestSizes& sizes, const Outcome& outcome);
  /// For a request that was refused on the word of `certain_bytes`.
  void note_refused(const RequestSizes& sizes);
  void settle(std::uint64_t level_bytes, bool is_all);

  /// Without its name.
  RequestRecord record() const;
  void add(const RequestRecord& record);

 private:
  /// A request that ran and did not fit, so that its like need not run to find out again. Sizes may
  /// not tell all, so now and then one is let through.
  struct TooLarge {
    bool covers(const RequestSizes& other) const;

    RequestSizes sizes;
    std::uint64_t bytes;
    std::uint64_t refusals_left;
    std::uint64_t refusals_granted;
  };

  void note_too_large(const RequestSizes& sizes, std::uint64_t bytes);
  void note_served(const RequestSizes& sizes);

  SizeCurve tensors_;
  SizeCurve work_;  // In nanoseconds.
  HeapHistory heap_;
  std::vector<TooLarge> too_large_;
  std::vector<std::pair<std::uint64_t, std::uint64_t>> served_;  // Tags, and the largest volumes.
  bool sizes_mislead_ = false;
  std::vector<std::pair<double, double>> number_logs_;  // The least and the most of each.
  mutable ForkSafeMutex mutex_;                         // Guards all above.
};

}  // namespace memplan::detail
