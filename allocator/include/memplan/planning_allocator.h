#pragma once

#include <memory>

#include "memplan/plan.h"
#include "memplan/run.h"
#include "memplan/run_allocator.h"
#include "memplan/stats.h"

namespace memplan {

/// Hands out the slots of one plan. Each run has an arena of its own, so threads can share this.
/// What departs from the plan is served another way, and counted.
class MEMPLAN_API PlanningAllocator final : public RunAllocator {
 public:
  /// Throws Error unless the verifier accepts the plan.
  explicit PlanningAllocator(Plan plan);

  Run run();
  Stats stats() const;

 private:
  class Owner;

  std::shared_ptr<Owner> owner_;
};

}  // namespace memplan
