#pragma once

#include <map>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "base/fork_safe_mutex.h"
#include "plans/plan_table.h"
#include "plans/trace_policy.h"
#include "sizing/family.h"

namespace memplan::detail {

/// Plans for the shapes that one model never traced. It groups the traced plans into families, lays
/// out what a family forecasts for a shape, and keeps the results for a while. Thread-safe.
class DerivedPlans {
 public:
  struct Offer {
    Choice choice{.traces = true};
    std::optional<Family::Forecast> loose;  ///< Set if the planner should try for a tighter plan.
  };

  explicit DerivedPlans(std::uint64_t max_plans) : max_plans_(max_plans) {}

  Offer offer(const RunShape& shape);
  /// With outputs, and with no margin. Empty if the shape's family gives no basis.
  std::optional<std::uint64_t> peak_bytes(const RunShape& shape) const;

  /// Learns from a completed run that replayed an offer. True if its trace would teach more.
  bool learn(const RunShape& shape, const RunReport& run);
  /// Says what came of an offer's `loose`.
  void note_tightening(const RunShape& shape, bool succeeded);
  /// Learns again the families whose samples have changed, unless a later snapshot came first.
  void relearn(const PlanTable::Snapshot& traced);

  /// Counts the largest plan that it has made.
  void describe(Stats& stats) const;

 private:
  using FamilyKey = std::pair<std::uint64_t, int>;  // With the number of threads.

  struct Entry {
    std::shared_ptr<const Family> family;
    TracePolicy policy;
    Backoff tightening;
  };
  struct Recent {
    std::uint64_t identity = 0;
    std::shared_ptr<const Schedule> schedule;
  };

  static FamilyKey key_of(const RunShape& shape) { return {shape.family(), shape.threads}; }
  bool is_young(const Family& family) const;
  void remember(const RunShape& shape, const std::shared_ptr<const Schedule>& schedule);
  std::shared_ptr<const Family> family_of(const FamilyKey& key) const;

  const std::uint64_t max_plans_;

  mutable ForkSafeMutex mutex_;  // Guards all that follows.
  std::map<FamilyKey, Entry> families_;
  std::vector<Recent> recent_;  // The newest first.
  std::uint64_t learned_version_ = 0;
  Stats largest_;
};

}  // namespace memplan::detail
