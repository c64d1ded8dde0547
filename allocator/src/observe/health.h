#pragma once

#include <array>
#include <string>
#include <vector>

#include "base/fork_safe_mutex.h"
#include "observe/causes.h"
#include "observe/kernel_needs.h"

namespace memplan::detail {

/// What one model's recent runs have shown, from which findings are drawn. It sums the runs in a
/// few short windows and drops the oldest, so that a finding ends soon after its cause.
/// Thread-safe.
class Health {
 public:
  static constexpr std::uint64_t runs_in_window = 8;

  /// The runs that showed one cause.
  struct Trouble {
    std::uint64_t runs = 0;
    std::uint64_t bytes = 0;
    std::uint64_t need = 0;  ///< The largest Symptom::need.
    std::string op;
    std::string shape;  ///< The inputs of one of these runs. Empty if it had none.
  };

  /// Sums over some completed runs.
  struct Window {
    std::uint64_t runs = 0;
    std::uint64_t bytes = 0;
    std::uint64_t planned_bytes = 0;
    std::uint64_t unplanned_bytes = 0;
    std::uint64_t output_bytes = 0;
    std::array<Trouble, cause_count> troubles;
  };

  /// A large call that ran whole, or was refused.
  struct LargeBatch {
    std::uint64_t bytes = 0;
    std::string why_not_split;  ///< Empty if split_batches is off.
    std::optional<std::uint64_t> rows_that_fit;
  };

  struct Summary {
    std::optional<LargeBatch> large_batch;  ///< The latest, while it is recent.
    Window recent;
    std::uint64_t distinct_shapes = 0;
    /// What tensors held in the pool before that began to rise run after run, if it has.
    std::optional<std::uint64_t> held_before_piling;
  };

  explicit Health(std::uint64_t max_trace_events) : max_trace_events_(max_trace_events) {}

  struct Progress {
    std::uint64_t runs = 0;
    std::optional<Cause> cause;  ///< What this run showed to be wrong.
  };
  /// Counts a completed run.
  Progress add(const RunShape& shape, const RunReport& run);
  /// Takes what tensors now hold in the pool. Call it after every runs_in_window runs.
  void note_held(std::uint64_t bytes);
  /// True if it differs in its reason from the one before.
  bool note_large_batch(LargeBatch batch);
  /// Counts the kernels of a trace that was made elsewhere.
  void note_stored(const Trace& trace);

  Summary summary() const;
  double recent_planned_share() const;
  KernelNeeds::Estimate kernels() const;

 private:
  static constexpr std::size_t windows_kept = 4;

  Window& window_of(std::uint64_t run) { return windows_[run / runs_in_window % windows_kept]; }

  const std::uint64_t max_trace_events_;

  mutable ForkSafeMutex mutex_;  // Guards all that follows.
  std::array<Window, windows_kept> windows_;
  std::uint64_t runs_ = 0;
  OperatorSigns signs_;
  KernelNeeds kernels_;
  std::uint64_t held_ = 0;
  std::uint64_t held_before_rise_ = 0;
  std::uint64_t rising_windows_ = 0;
  std::optional<LargeBatch> large_batch_;
  std::uint64_t runs_at_large_batch_ = 0;
};

}  // namespace memplan::detail
