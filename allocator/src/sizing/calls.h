#pragma once

#include <cstdint>
#include <vector>

#include "memplan/trace.h"

namespace memplan::detail {

/// A trace, divided into the operator calls that allocated. The calls stay the same from one shape
/// to the next, but for loops and copies, while what happens inside each may change.
class Calls {
 public:
  static constexpr std::uint32_t none = UINT32_MAX;

  explicit Calls(const Trace& trace);

  std::size_t count() const { return calls_.size(); }
  /// True if it outlived its call, as the operator's results do.
  bool is_result(std::uint32_t allocation) const { return is_result_[allocation]; }

  /// For each allocation here, the one that plays its part in the other trace, or `none`.
  std::vector<std::uint32_t> counterparts_in(const Calls& other) const;

 private:
  struct Call {
    std::uint32_t first = 0;
    std::uint32_t end = 0;
    std::uint64_t inner_order = 0;  // A hash of the events on its own allocations.
  };

  std::vector<std::uint32_t> results_of(const Call& call) const;

  std::vector<Call> calls_;
  std::vector<std::uint64_t> operators_;  // By call: a hash of the name.
  std::vector<bool> is_result_;
};

}  // namespace memplan::detail
