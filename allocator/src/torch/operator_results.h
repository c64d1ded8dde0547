#pragma once

#include <ATen/record_function.h>

#include <atomic>
#include <cstdint>
#include <unordered_set>

namespace memplan::detail {

/// Tells from the results of one run's operators what they did out of memplan's sight.
class OperatorResults {
 public:
  /// On the run's thread, as a call returns.
  void note(const at::RecordFunction& call, bool is_outermost) noexcept;

  // Relaxed: they publish no data.
  std::uint64_t mobile_bytes() const { return mobile_bytes_.load(std::memory_order_relaxed); }
  std::uint64_t kernels() const { return kernels_.load(std::memory_order_relaxed); }

 private:
  std::atomic<std::uint64_t> mobile_bytes_{0};
  std::atomic<std::uint64_t> kernels_{0};
  std::unordered_set<std::uint64_t> calls_with_kernels_;
  std::uint64_t latest_result_ = 0;
};

}  // namespace memplan::detail
