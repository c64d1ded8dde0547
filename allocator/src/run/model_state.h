#pragma once

#include <memory>
#include <string>
#include <vector>

#include "plans/plan_builder.h"
#include "plans/plan_table.h"
#include "run/demands.h"
#include "run/health_reporter.h"
#include "run/plan_files.h"
#include "run/run_observer.h"
#include "run/run_owner.h"
#include "run/run_state.h"
#include "run/totals.h"

namespace memplan::detail {

/// One model: it gives each run a plan from its table or its sizing, and each trace to its builder.
/// Thread-safe.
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
  std::shared_ptr<RunState> open(RunShape request) noexcept;

  RunSetup prepare(const RunShape& request) override;
  bool can_predict(const RunShape& request) const override { return predict(request).has_value(); }
  void note_start(RunReport& run) noexcept override { observer_.begin(run); }
  void note_refusal() override { reporter_.post(true); }
  void finish(const RunShape& request, RunReport& run) override;

  ModelStatus status() const override { return {reporter_.label(), stats(), reporter_.findings()}; }
  KernelNeeds::Estimate kernels() const override { return reporter_.health().kernels(); }
  void repost() override { reporter_.repost(); }

  void adopt_loaded(std::span<const std::shared_ptr<const Schedule>> schedules);
  /// Throws Error for a bad trace.
  void add_trace(Trace trace);

  std::optional<std::uint64_t> predict(const RunShape& request) const;
  std::vector<Plan> plans() const { return table_->plans(); }
  std::vector<Plan> plans_to_store() const;
  Stats stats() const;
  Explanation explain() const { return reporter_.explain(); }

  const Options& options() const { return options_; }
  PlanBuilder& builder() { return *builder_; }
  PlanFiles& files() { return files_; }

 private:
  ModelState(Runtime& runtime, Options options, Host host);

  void note_first_run();
  void warn_if_limit_is_passed() const;
  /// Sets the plan and the tracing of `setup`. True if that plan was not made for this class.
  bool choose_plan(const RunShape& request, RunSetup& setup);

  const Options options_;
  const Host host_;
  const Log log_;
  const std::shared_ptr<PlanTable> table_;
  const std::shared_ptr<Sizing> sizing_;
  const std::shared_ptr<PlanBuilder> builder_;
  Gate::Member member_;
  Demands demands_;
  PlanFiles files_;
  Totals totals_;
  RunObserver observer_;
  HealthReporter reporter_;
  // Relaxed: neither publishes data.
  std::atomic<bool> has_run_{false};
  std::atomic<bool> awaits_kernel_cache_;
};

}  // namespace memplan::detail
