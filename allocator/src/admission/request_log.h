#pragma once

#include <algorithm>
#include <array>
#include <vector>

#include "memplan/explanation.h"

namespace memplan::detail {

/// Counts values in buckets that each end at four times the one before. The last has no end.
struct Histogram {
  double end_of(std::size_t bucket) const {
    return first_end * static_cast<double>(std::uint64_t{1} << 2 * bucket);
  }
  void add(double value) {
    std::size_t bucket = 0;
    while (bucket + 1 < counts.size() && value > end_of(bucket)) ++bucket;
    ++counts[bucket];
    sum += value;
  }

  double first_end = 0;
  std::array<std::uint64_t, 11> counts{};
  double sum = 0;
};

/// Of all the requests of one model.
struct Distributions {
  Histogram wait_seconds{0.001};
  Histogram peak_bytes{1 << 18};
  std::array<std::uint64_t, 3> refusals{};  ///< By MemoryLimitError::Reason.
};

/// The latest requests that have ended, and the largest.
class RequestLog {
 public:
  static constexpr std::size_t max_latest = 32;
  static constexpr std::size_t max_largest = 16;

  /// `fill` is given an old record, so that once the log is full it needs no heap.
  void add(const auto& fill) {
    RequestSummary& added = latest_[count_ % max_latest];
    fill(added);
    added.number = ++count_;
    RequestSummary& least = *std::ranges::min_element(largest_, {}, need_of);
    if (need_of(added) > need_of(least)) least = added;
  }

  /// The oldest first.
  std::vector<RequestSummary> all() const {
    std::vector<RequestSummary> all(latest_.begin(), latest_.end());
    std::ranges::copy_if(largest_, std::back_inserter(all),
                         [&](const auto& one) { return one.number + max_latest <= count_; });
    std::erase_if(all, [](const RequestSummary& one) { return one.number == 0; });
    std::ranges::sort(all, {}, &RequestSummary::number);
    return all;
  }

 private:
  static std::uint64_t need_of(const RequestSummary& request) {
    return request.peak_bytes > 0 ? request.peak_bytes : request.estimate_bytes;
  }

  std::array<RequestSummary, max_latest> latest_;
  std::array<RequestSummary, max_largest> largest_;
  std::uint64_t count_ = 0;
};

}  // namespace memplan::detail
