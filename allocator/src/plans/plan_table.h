#pragma once

#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "base/fork_safe_mutex.h"
#include "base/log.h"
#include "memplan/options.h"
#include "memplan/stats.h"
#include "plans/class_key.h"
#include "plans/first_traces.h"
#include "plans/shape_class.h"
#include "sizing/sizing.h"

namespace memplan::detail {

/// A trace to plan. adopt() or fail_planning() must follow.
struct PlanningJob {
  ClassKey key;
  Trace trace;
  ShapeClass::State asking = ShapeClass::State::unplanned;  ///< The state that its class was in.
};

/// One model's traced plans: which one a request gets, and which one makes room. Thread-safe.
class PlanTable {
 public:
  /// What a request's own class says.
  struct Choice {
    std::shared_ptr<const Schedule> schedule;
    bool traces = false;
    bool may_borrow = false;  ///< It has no plan, and another may do.
  };

  PlanTable(const Options& options, std::uint64_t pool_budget);

  /// Empty if the request has no class.
  std::optional<Choice> choose(const RunShape& request);
  /// Counts a request without a class that would be traced, and says whether it may.
  bool admits_trace();
  bool is_full() const;
  /// The plan of the most similar request, or null.
  std::shared_ptr<const Schedule> stand_in_for(const RunShape& request) const;

  /// Learns from a finished run, and may take its trace. A request without a class gets one only
  /// if it `deserves_class`.
  std::vector<PlanningJob> learn(const RunShape& request, RunReport& run, bool deserves_class);

  /// Gives the plan to the class that its trace belongs in. That replaces the class that asked for
  /// it, if it is another. True for the model's first plan.
  bool adopt(const ClassKey& asking, std::shared_ptr<const Schedule> schedule, bool from_outside);
  void fail_planning(const ClassKey& key);

  /// With its margin, if this very shape was traced.
  std::optional<std::uint64_t> worst_case_of(const RunShape& request) const;
  /// The traced shapes of the request's family whose runs vary.
  std::vector<Precedent> precedents_for(const RunShape& request) const;

  std::shared_ptr<const Schedule> schedule_of(const ClassKey& key) const;
  std::vector<std::shared_ptr<const Schedule>> schedules() const;
  std::vector<Plan> plans() const;

  /// Fills in the statistics about plans.
  void describe(Stats& stats) const;

 private:
  /// What to do once the lock is released: it goes out of scope after the lock does.
  struct Afterwards;
  using Classes = std::map<ClassKey, ShapeClass>;

  std::optional<ClassKey> class_of(const RunShape& request) const;
  ShapeClass& find_or_admit(const ClassKey& key, Afterwards& afterwards);
  void drop(Classes::iterator entry, Afterwards& afterwards);
  void judge_plan(ShapeClass& shape_class, const RunReport& run, Afterwards& afterwards);
  std::vector<PlanningJob> begin_planning(const std::optional<ClassKey>& own, Trace trace,
                                          Afterwards& afterwards);

  const std::uint64_t max_plans_;
  const std::uint64_t pool_budget_;
  const Log log_;

  mutable ForkSafeMutex mutex_;  // Guards all that follows.
  Classes classes_;
  std::optional<FirstTraces> first_traces_{std::in_place};  // Until the model has settled.
  Stats largest_evicted_;
  std::uint64_t clock_ = 0;
  std::uint64_t refused_classes_ = 0;
  std::uint64_t adopted_ = 0;
  std::uint64_t abandoned_ = 0;
  bool awaiting_first_run_ = false;  // Plans were loaded, and no run has ended since.
};

/// Counts a plan that is in use now.
void describe_plan(Stats& stats, const Schedule& schedule);

}  // namespace memplan::detail
