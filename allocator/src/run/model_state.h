#pragma once

#include <memory>
#include <string>
#include <vector>

#include "plans/plan_store.h"
#include "run/batch_sizes.h"
#include "run/health_reporter.h"
#include "run/run_observer.h"
#include "run/run_owner.h"
#include "run/run_state.h"
#include "run/shared_plans.h"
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
    int (*threads)() = nullptr;  ///< The calling thread's intra-op threads.
  };

  /// Takes resolved options.
  static std::shared_ptr<ModelState> make(Runtime& runtime, Options options, Host host);

  ~ModelState() override;

  /// Null if no run can be opened.
  std::shared_ptr<RunState> open(RunShape shape) noexcept;

  /// A request that has yet to enter. Null without a memory limit, where it would do nothing.
  std::shared_ptr<RequestState> make_request(const std::string& name, RequestSizes sizes);

  RequestKinds* request_kinds() override;
  std::pair<Estimate, std::shared_ptr<const Schedule>> outlook(const RunShape& shape) override;
  std::string advice_on(const RunShape& shape, const Refusal& refusal) override;
  RunSetup prepare(const RunShape& shape) override;
  void note_start(RunReport& run) noexcept override { observer_.begin(run); }
  void finish(const RunShape& shape, RunReport& run) override;

  ModelStatus status() const override {
    return {reporter_.label(), stats(), reporter_.findings(),
            runtime().gate.distributions(account_)};
  }
  KernelNeeds::Estimate kernels() const override { return reporter_.health().kernels(); }

  PlanFiles::Loaded load(const std::filesystem::path& path, const Environment& here);
  /// Throws Error for a bad trace.
  void add_trace(Trace trace);

  /// Adopts plans and lessons from anywhere. Throws Error if a plan is unsound.
  void add(PlanFile content);

  std::optional<std::uint64_t> predict(const RunShape& shape) {
    return estimate(shape).likely_bytes;
  }
  /// For findings. A call that split_batches could not split is also logged, once.
  void note_batch(const Health::LargeBatch& batch);
  std::vector<Plan> plans() const { return store_->plans(); }
  PlanFile content_to_store() const;
  Stats stats() const;
  Explanation explain() const;

  const Options& options() const { return options_; }
  const Limits& limits() const { return account_.limits; }
  PlanStore& store() { return *store_; }

 private:
  ModelState(Runtime& runtime, Options options, Host host);

  void note_first_run();
  void warn_about_limit() const;
  Estimate estimate(const RunShape& shape);
  bool learn_from_service(int threads);
  void teach_service(int threads);
  void note_loaded(std::span<const std::shared_ptr<const Schedule>> schedules);

  const Options options_;
  const Host host_;
  const Log log_;
  const std::shared_ptr<PlanStore> store_;
  Account account_;
  RequestKinds kinds_;
  Totals totals_;
  RunObserver observer_;
  HealthReporter reporter_;
  SharedPlans shared_plans_{reporter_.label()};
  // Relaxed: they publish no data.
  std::atomic<std::uint64_t> lessons_taught_{0};
  std::atomic<bool> has_run_{false};
  std::atomic<bool> has_warned_of_batch_{false};
  std::atomic<bool> awaits_kernel_cache_;
  bool has_set_kernel_cache_ = false;
};

/// Adds what is true of the whole process.
Explanation with_process(Explanation explanation, const Report& report);

}  // namespace memplan::detail
