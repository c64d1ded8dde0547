#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "base/fork_safe_mutex.h"
#include "base/log.h"
#include "memplan/options.h"
#include "memplan/stats.h"
#include "plans/class_key.h"
#include "plans/shape_class.h"

namespace memplan::detail {

/// One model's shape classes: which plan a request gets, and which class makes room. Thread-safe.
class PlanTable {
 public:
  struct Choice {
    std::shared_ptr<const Schedule> schedule;  ///< Its class's, another's, or null.
    bool traces = false;
  };

  PlanTable(const Options& options, std::uint64_t pool_budget);

  Choice choose(const InputShape& shape, int threads);

  /// Learns from a finished run. If its trace should be planned, returns the state that asked for
  /// that: adopt() or fail_planning() must follow.
  std::optional<ShapeClass::State> learn(const ClassKey& key, const RunReport& run);

  /// True for the model's first plan.
  bool adopt(const ClassKey& key, std::shared_ptr<const Schedule> schedule, bool from_outside);
  void fail_planning(const ClassKey& key);

  /// Notes a shape, and says whether the model has seen too many to fit each exactly.
  bool shapes_vary(const InputShape& shape);

  std::shared_ptr<const Schedule> schedule_of(const ClassKey& key) const;
  std::vector<std::shared_ptr<const Schedule>> schedules() const;

  /// Fills in the statistics about plans.
  void describe(Stats& stats) const;

 private:
  /// What to do once the lock is released: it goes out of scope after the lock does.
  struct Afterwards;

  bool note_shape(const InputShape& shape);
  ShapeClass* find_or_admit(const ClassKey& key, bool must_admit, Afterwards& afterwards);
  std::shared_ptr<const Schedule> nearest_schedule(const ClassKey& key) const;
  void judge_plan(ShapeClass& shape_class, const RunReport& run, Afterwards& afterwards);
  bool has_settled(const Trace& trace);

  const std::uint64_t max_plans_;
  const std::uint64_t pool_budget_;
  const Log log_;

  mutable ForkSafeMutex mutex_;  // Guards all that follows.
  std::map<ClassKey, ShapeClass> classes_;
  std::vector<std::uint64_t> first_orders_;  // Of the traces before the first plan.
  std::set<std::uint64_t> first_shapes_;
  std::uint64_t clock_ = 0;
  std::uint64_t refused_classes_ = 0;
  std::uint64_t adopted_ = 0;
  std::uint64_t abandoned_ = 0;
  bool awaiting_first_run_ = false;  // Plans were loaded, and no run has ended since.
};

/// Counts a plan that is in use now.
void describe_plan(Stats& stats, const Schedule& schedule);

}  // namespace memplan::detail
