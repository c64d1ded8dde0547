#pragma once

#include <algorithm>
#include <cmath>
#include <span>
#include <vector>

namespace memplan::detail {

/// Where one order of events was seen: the range of each form's value. LibTorch picks a kernel by
/// comparing a tensor's size with a threshold, so two orders lie on either side in some form.
class Region {
 public:
  using Values = std::span<const double>;

  explicit Region(Values values)
      : least_(values.begin(), values.end()), most_(values.begin(), values.end()) {}

  void add(Values values) {
    for (std::size_t form = 0; form < values.size(); ++form) {
      least_[form] = std::min(least_[form], values[form]);
      most_[form] = std::max(most_[form], values[form]);
    }
  }

  /// Judged by the forms that tell the two apart. Each has one vote, as any may be the cause.
  bool is_likelier_than(const Region& other, Values values) const {
    double votes = 0;
    for (std::size_t form = 0; form < values.size(); ++form) {
      if (most_[form] < other.least_[form]) {
        votes -= leaning(values[form], most_[form], other.least_[form]);
      } else if (other.most_[form] < least_[form]) {
        votes += leaning(values[form], other.most_[form], least_[form]);
      }
    }
    return votes > 0;
  }

 private:
  // From -1 at the low side of a gap to 1 at the high side.
  static double leaning(double value, double low, double high) {
    if (value <= low || value >= high) return value <= low ? -1 : 1;
    return 2 * std::log(value / low) / std::log(high / low) - 1;
  }

  std::vector<double> least_;
  std::vector<double> most_;
};

}  // namespace memplan::detail
