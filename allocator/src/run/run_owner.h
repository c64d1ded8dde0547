#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "replay/run_report.h"
#include "run/recorder.h"
#include "run/runtime.h"
#include "sizing/run_shape.h"

namespace memplan::detail {

/// What a run is to do. It may replay, record, do both or do neither.
struct RunSetup {
  std::shared_ptr<const Schedule> schedule;
  std::optional<std::uint64_t> max_trace_events;  ///< Set to record.
  std::unique_ptr<OriginSource> origins;
  Gate::Member* member = nullptr;  ///< Set if it must pass the gate.
  Demand demand;
  Basis basis = Basis::provisional;
};

/// A model, or an allocator that is used by hand. Its open runs keep it alive.
class RunOwner {
 public:
  RunOwner(Runtime& runtime, const Options& options)
      : runtime_(runtime), subscription_(runtime.upkeep, options) {}
  virtual ~RunOwner() = default;

  Runtime& runtime() const { return runtime_; }
  std::uint64_t pool_budget() const { return subscription_.budget(); }

  /// Called on the run's thread as it starts.
  virtual RunSetup prepare(const RunShape& shape) = 0;
  /// Whether prepare() would now know the demand of a run that is waiting.
  virtual bool can_predict(const RunShape& /*shape*/) const { return false; }
  /// Called on the run's thread once it is past the gate.
  virtual void note_start(RunReport& /*run*/) noexcept {}
  /// Called as a run that was refused its start is closed. What it throws is dropped.
  virtual void note_refusal() {}
  /// Called once for each run that started, on the thread that closes it. What it throws is
  /// dropped.
  virtual void finish(const RunShape& shape, RunReport& run) = 0;

 private:
  Runtime& runtime_;
  const Upkeep::Subscription subscription_;
};

}  // namespace memplan::detail
