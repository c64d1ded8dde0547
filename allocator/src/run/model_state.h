#pragma once

#include <memory>
#include <string>
#include <vector>

#include "plans/plan_builder.h"
#include "plans/plan_table.h"
#include "run/demands.h"
#include "run/plan_files.h"
#include "run/run_owner.h"
#include "run/run_state.h"
#include "run/totals.h"

namespace memplan::detail {

/// One model: it gives each run a plan from its table or its sizing, and each trace to its builder.
/// Thread-safe.
class ModelState final : public RunOwner, public std::enable_shared_from_this<ModelState> {
 public:
  using MakeOriginSource = std::unique_ptr<OriginSource> (*)();

  /// Takes resolved options. `libtorch` is the version that traces are stamped with.
  ModelState(Runtime& runtime, Options options, std::string libtorch,
             MakeOriginSource make_origin_source);

  /// Null if no run can be opened.
  std::shared_ptr<RunState> open(Request request) noexcept;

  RunSetup prepare(const Request& request) override;
  bool can_predict(const Request& request) const override { return predict(request).has_value(); }
  void finish(const Request& request, RunReport& run) override;

  std::optional<std::uint64_t> predict(const Request& request) const;
  std::vector<Plan> plans() const { return table_->plans(); }
  Stats stats() const;

  const Options& options() const { return options_; }
  const Log& log() const { return log_; }
  PlanBuilder& builder() { return *builder_; }
  PlanFiles& files() { return files_; }

 private:
  void warn_if_limit_is_passed() const;
  /// Sets the plan and the tracing of `setup`. True if that plan was not made for this class.
  bool choose_plan(const Request& request, RunSetup& setup);

  const Options options_;
  const std::string libtorch_;
  const MakeOriginSource make_origin_source_;
  const Log log_;
  const std::shared_ptr<PlanTable> table_;
  const std::shared_ptr<Sizing> sizing_;
  const std::shared_ptr<PlanBuilder> builder_;
  Gate::Member member_;
  Demands demands_;
  PlanFiles files_;
  Totals totals_;
};

}  // namespace memplan::detail
