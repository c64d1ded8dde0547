#pragma once

#include <memory>
#include <string>
#include <vector>

#include "plans/plan_store.h"
#include "run/health_reporter.h"
#include "run/run_observer.h"
#include "run/run_owner.h"
#include "run/run_state.h"
#include "run/totals.h"

namespace memplan::detail {

/// One model: it sets up each run from its plan store and its limits, and passes each finished run
/// to the store and to its statistics. Thread-safe.
class ModelState final : public RunOwner,
                         public ModelRegistry::Entry,
                         public std::enable_shared_from_this<ModelState> {
 public:
  /// What it needs of LibTorch.
  struct Host {
    std::string version;  ///< Traces are stamped with it.
    std::unique_ptr<OriginSource> (*make_origin_source)() = nullptr;
    HostSigns signs;
  };

  /// Takes resolved options.
  static std::shared_ptr<ModelState> make(Runtime& runtime, Options options, Host host);

  /// Null if no run can be opened.
  std::shared_ptr<RunState> open(RunShape shape) noexcept;

  RunSetup prepare(const RunShape& shape) override;
  bool can_predict(const RunShape& shape) const override { return predict(shape).has_value(); }
  void note_start(RunReport& run) noexcept override { observer_.begin(run); }
  void note_refusal() override { reporter_.post(true); }
  void finish(const RunShape& shape, RunReport& run) override;

  ModelStatus status() const override { return {reporter_.label(), stats(), reporter_.findings()}; }
  KernelNeeds::Estimate kernels() const override { return reporter_.health().kernels(); }
  void repost() override { reporter_.repost(); }

  PlanFiles::Loaded load(const std::filesystem::path& path, const Environment& here);
  void add_plan(Plan plan);
  /// Throws Error for a bad trace.
  void add_trace(Trace trace);

  std::optional<std::uint64_t> predict(const RunShape& shape) const {
    return store_->estimate(shape).likely_bytes;
  }
  std::vector<Plan> plans() const { return store_->plans(); }
  std::vector<Plan> plans_to_store() const;
  Stats stats() const;
  Explanation explain() const { return reporter_.explain(); }

  const Options& options() const { return options_; }
  PlanStore& store() { return *store_; }

 private:
  ModelState(Runtime& runtime, Options options, Host host);

  void note_first_run();
  void warn_if_limit_is_passed() const;
  void note_loaded(std::span<const std::shared_ptr<const Schedule>> schedules);

  const Options options_;
  const Host host_;
  const Log log_;
  const std::shared_ptr<PlanStore> store_;
  Gate::Member member_;
  Totals totals_;
  RunObserver observer_;
  HealthReporter reporter_;
  // Relaxed: neither publishes data.
  std::atomic<bool> has_run_{false};
  std::atomic<bool> awaits_kernel_cache_;
};

}  // namespace memplan::detail
