#include "memplan/planning_allocator.h"

#include "core/pool_user.h"
#include "core/resolve_options.h"
#include "core/thread_runs.h"
#include "core/totals.h"

namespace memplan {

class PlanningAllocator::Owner final : public detail::RunOwner {
 public:
  explicit Owner(Plan plan) : schedule(std::make_shared<detail::Schedule>(std::move(plan))) {
    detail::add_plan(totals, *schedule);
  }

  void finish(const detail::RunSetup& setup, const detail::Tally& tally,
              detail::RunOutcome outcome) override {
    const std::lock_guard guard(mutex);
    detail::add_run(totals, setup, tally, outcome);
  }

  const Options options = detail::resolve_options({});
  const detail::PoolUser pool_user{options};
  const std::shared_ptr<const detail::Schedule> schedule;
  detail::ForkSafeMutex mutex;
  Stats totals{.plans_adopted = 1};
};

PlanningAllocator::PlanningAllocator(Plan plan)
    : owner_(std::make_shared<Owner>(std::move(plan))) {}

Run PlanningAllocator::run() {
  if (!owner_->options.enabled) return {};
  detail::Worker::instance().start();
  try {
    return Run(detail::open_run({.owner = owner_,
                                 .schedule = owner_->schedule,
                                 .pool_budget = owner_->pool_user.budget()}));
  } catch (const std::bad_alloc&) {
    return {};
  }
}

Stats PlanningAllocator::stats() const {
  std::unique_lock<std::mutex> lock(owner_->mutex);
  Stats stats = owner_->totals;
  lock.unlock();
  detail::add_pool(stats);
  return stats;
}

}  // namespace memplan
