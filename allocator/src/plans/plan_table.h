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

namespace memplan::detail {

/// A trace to plan. adopt() or fail_planning() must follow.
struct PlanningJob {
  ClassKey key;
  Trace trace;
  Misfit reason = Misfit::departing;  ///< What was wrong with the earlier plan, if there is one.
};

/// One model's traced plans, by shape class. It finds a run's class, turns the traces that are
/// worth planning into jobs, and evicts the least recently used class to stay within max_plans.
/// Thread-safe.
class PlanTable {
 public:
  struct Snapshot {
    std::vector<std::shared_ptr<const Schedule>> schedules;
    std::uint64_t version = 0;  ///< It rises with every change to them.
  };

  PlanTable(const Options& options, std::uint64_t pool_budget);

  /// Empty if the run has no class.
  std::optional<Choice> choose(const RunShape& shape);
  /// Whether a run without a class may be traced now, to get one.
  bool admits_class() const;
  bool is_full() const;
  /// The plan that was traced for this very shape, or null.
  std::shared_ptr<const Schedule> traced_for(const RunShape& shape) const;
  /// A plan that may have been made for this shape, but does not record enough to tell. Or null.
  std::shared_ptr<const Schedule> stand_in_for(const RunShape& shape) const;

  /// Learns from a finished run, and may take its trace. A run without a class gets one only
  /// if it `deserves_class`.
  std::vector<PlanningJob> learn(const RunShape& shape, RunReport& run, bool deserves_class);

  /// Gives the plan to the class that its trace belongs in. If `asking` is another class, it is
  /// dropped. True for the model's first plan.
  bool adopt(const ClassKey& asking, std::shared_ptr<const Schedule> schedule, bool from_outside);
  void fail_planning(const ClassKey& key);

  std::shared_ptr<const Schedule> schedule_of(const ClassKey& key) const;
  Snapshot snapshot() const;

  /// Fills in the statistics about plans.
  void describe(Stats& stats) const;

 private:
  /// Logs and frees a dropped plan. It is declared before the lock, so that it acts after it.
  struct Afterwards;
  using Classes = std::map<ClassKey, ShapeClass>;

  std::optional<ClassKey> class_of(const RunShape& shape) const;
  ShapeClass& find_or_admit(const ClassKey& key, Afterwards& afterwards);
  void drop(Classes::iterator entry, Afterwards& afterwards);
  void note_verdict(ShapeClass::Verdict verdict, const RunReport& run, Afterwards& afterwards);
  std::vector<PlanningJob> begin_planning(const std::optional<ClassKey>& own, Trace trace,
                                          Afterwards& afterwards);

  const std::uint64_t max_plans_;
  const std::uint64_t pool_budget_;
  const Log log_;

  Classes classes_;
  std::optional<FirstTraces> first_traces_{std::in_place};  // Until the model has settled.
  Stats largest_evicted_;
  std::uint64_t clock_ = 0;
  std::uint64_t runs_without_class_ = 0;
  std::uint64_t adopted_ = 0;
  std::uint64_t abandoned_ = 0;
  bool awaiting_first_run_ = false;  // Plans were loaded, and no run has ended since.
  mutable ForkSafeMutex mutex_;      // Guards all from classes_ on.
};

/// Counts a plan that is in use now.
void describe_plan(Stats& stats, const Schedule& schedule);

}  // namespace memplan::detail
