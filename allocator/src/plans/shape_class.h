#pragma once

#include <cstdint>
#include <memory>

#include "plans/trace_policy.h"

namespace memplan::detail {

/// What a run is to do about plans. It may replay, trace, do both or do neither.
struct Choice {
  std::shared_ptr<const Schedule> schedule;  ///< Null if it has no plan.
  bool traces = false;
  Basis basis = Basis::provisional;
};

/// The plan of one shape, or of one band of sizes. It keeps the plan for as long as that helps, and
/// its policy says when to make a better one. Its table's lock guards it.
class ShapeClass {
 public:
  /// Why a plan was given up, if it was.
  enum class Verdict : std::uint8_t { kept, foreign, useless, too_large };

  struct Outcome {
    Verdict verdict = Verdict::kept;
    bool is_worth_planning = false;  ///< The run's trace, if it has one.
  };

  const std::shared_ptr<const Schedule>& schedule() const { return schedule_; }
  bool is_planning() const { return is_planning_; }

  /// The basis is provisional if the class has no plan, and one made for another may do.
  Choice choose() const;
  Outcome learn(const RunReport& run, std::uint64_t pool_budget);
  /// Learns from a traced run that failed, or whose trace was too long to keep.
  void note_lost_trace(const RunReport& run);

  /// Returns the reason for a new plan. adopt() or fail_planning() must follow.
  Misfit begin_planning();
  void fail_planning() { is_planning_ = false; }
  void adopt(std::shared_ptr<const Schedule> schedule, bool from_outside);

  std::uint64_t last_used = 0;

 private:
  Verdict verdict_on(const RunReport& run, std::uint64_t pool_budget);

  std::shared_ptr<const Schedule> schedule_;
  TracePolicy policy_;
  bool is_planning_ = false;        // Any earlier plan still serves meanwhile.
  bool is_on_trial_ = false;        // Its plan came from outside, and no run has replayed it yet.
  bool defies_plans_ = false;       // Its own plan was given up, so another would do no better.
  std::uint32_t useless_runs_ = 0;  // In a row, over all of its plans.
  std::uint32_t failed_traces_ = 0;
};

}  // namespace memplan::detail
