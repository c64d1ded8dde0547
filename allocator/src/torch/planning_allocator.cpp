#include "memplan/planning_allocator.h"

#include "base/options.h"
#include "plans/plan_table.h"
#include "run/thread_runs.h"
#include "run/totals.h"

namespace memplan {

class PlanningAllocator::Owner final : public detail::RunOwner {
 public:
  Owner(Plan plan, const Options& options)
      : RunOwner(detail::process_runtime(), options),
        enabled(options.enabled),
        schedule(std::make_shared<detail::Schedule>(std::move(plan))),
        log(options),
        totals(runtime().pool) {}

  detail::RunSetup prepare(const detail::RunShape& /*shape*/) override { return {schedule}; }
  void finish(const detail::RunShape& /*shape*/, detail::RunReport& run) override {
    totals.add(run);
    if (!run.replayed && !has_warned.exchange(true, std::memory_order_relaxed)) {
      log.warn("pool_budget or the system has no room for the arena of " +
               to_string(schedule->plan.trace.shape) + ". Such runs use the ordinary allocator");
    }
  }

  const bool enabled;
  const std::shared_ptr<const detail::Schedule> schedule;
  const detail::Log log;
  detail::Totals totals;
  std::atomic<bool> has_warned{false};  // Relaxed: it publishes no data.
};

PlanningAllocator::PlanningAllocator(Plan plan)
    : owner_(std::make_shared<Owner>(std::move(plan), detail::resolve_options({}))) {}

Run PlanningAllocator::run() {
  if (!owner_->enabled) return {};
  return Run(detail::open_run(owner_, {}, detail::Nesting::starts));
}

Stats PlanningAllocator::stats() const {
  Stats stats = owner_->totals.read();
  stats.plans_adopted = 1;
  detail::describe_plan(stats, *owner_->schedule);
  return stats;
}

}  // namespace memplan
