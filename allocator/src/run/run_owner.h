#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "admission/request_kinds.h"
#include "plans/estimator.h"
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
  bool leases_arena = true;  ///< If not, the schedule only learns that it was of no use.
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

  /// Null unless its runs must pass the gate.
  virtual RequestKinds* request_kinds() { return nullptr; }
  /// What a run would need, and the schedule whose arena it would lease. Any thread may ask.
  virtual std::pair<Estimate, std::shared_ptr<const Schedule>> outlook(const RunShape& /*shape*/) {
    return {};
  }
  /// A sentence for the error of a run that was refused, or nothing.
  virtual std::string advice_on(const RunShape& /*shape*/, const Refusal& /*refusal*/) {
    return {};
  }
  /// Called on the run's thread once it may start.
  virtual RunSetup prepare(const RunShape& shape) = 0;
  /// Called on the run's thread once it has started.
  virtual void note_start(RunReport& /*run*/) noexcept {}
  /// Called once for each run that started, on the thread that closes it. What it throws is
  /// dropped.
  virtual void finish(const RunShape& shape, RunReport& run) = 0;

 private:
  Runtime& runtime_;
  const Upkeep::Subscription subscription_;
};

}  // namespace memplan::detail
