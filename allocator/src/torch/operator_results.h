#pragma once

#include <ATen/record_function.h>
#include <c10/core/GradMode.h>

#include <atomic>
#include <cstdint>
#include <unordered_set>

namespace memplan::detail {

/// Tells from the results of one run's operators what they did out of memplan's sight. It is
/// made on the run's thread, as the run begins.
class OperatorResults {
 public:
  /// On the run's thread, as a call returns.
  void note(const at::RecordFunction& call, bool is_outermost) noexcept;

  // Relaxed: they publish no data.
  std::uint64_t mobile_bytes() const { return mobile_bytes_.load(std::memory_order_relaxed); }
  std::uint64_t kernels() const { return kernels_.load(std::memory_order_relaxed); }
  bool switches_gradients_on() const {
    return switches_gradients_on_.load(std::memory_order_relaxed);
  }

 private:
  const bool began_with_gradients_ = c10::GradMode::is_enabled();
  std::atomic<bool> switches_gradients_on_{false};
  std::atomic<std::uint64_t> mobile_bytes_{0};
  std::atomic<std::uint64_t> kernels_{0};
  std::unordered_set<std::uint64_t> calls_with_kernels_;
  std::uint64_t latest_result_ = 0;
};

}  // namespace memplan::detail
