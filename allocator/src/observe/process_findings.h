#pragma once

#include <deque>

#include "admission/scene.h"
#include "base/system.h"

namespace memplan::detail {

/// Tells whether what a process holds outside requests keeps rising while it serves. It goes by the
/// least in each of the last few periods, which no request's own memory lifts.
class Growth {
 public:
  explicit Growth(Seconds period) : period_(period) {}

  void note(std::uint64_t bytes, std::uint64_t requests, Seconds now);
  /// Zero unless it has risen in each of them.
  std::uint64_t bytes() const;
  Seconds time() const { return period_ * periods; }

 private:
  static constexpr std::size_t periods = 5;

  const Seconds period_;
  std::deque<std::uint64_t> floors_;
  std::uint64_t least_ = UINT64_MAX;
  std::uint64_t requests_ = 0;
  Seconds ends_at_{0};
};

/// The findings that are no one model's. `growth` may be null.
std::vector<Finding> findings_of_process(const Scene& scene, const Growth* growth);

/// One figure that would have served: a container's size under a share, and otherwise the limit.
Finding advising_limit(Finding finding, std::uint64_t limit_bytes, double share);

/// Such as "predict(640, 480)". It is safe to print.
std::string in_words(const RequestSummary& request);

}  // namespace memplan::detail
