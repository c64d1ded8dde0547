#pragma once

#include <map>
#include <memory>
#include <optional>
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
  explicit DerivedPlans(std::uint64_t max_plans) : max_plans_(max_plans) {}

  /// The schedule is null if the shape's family gives no basis for one.
  Choice choose(const RunShape& shape);
  /// With outputs, and with no margin. Empty if the shape's family gives no basis.
  std::optional<std::uint64_t> peak_bytes(const RunShape& shape) const;

  /// Learns from a completed run that replayed a derived plan. True if its trace would teach more.
  bool learn(const RunShape& shape, const RunReport& run);
  /// Learns again the families whose samples have changed, unless a later snapshot came first.
  void relearn(const PlanTable::Snapshot& traced);

  /// Counts the largest plan that it has made.
  void describe(Stats& stats) const;

 private:
  struct Entry {
    std::shared_ptr<const Family> family;
    TracePolicy policy;
  };
  struct Recent {
    std::uint64_t identity = 0;
    std::shared_ptr<const Schedule> schedule;
  };

  bool is_young(const Family& family) const;
  void remember(const RunShape& shape, const std::shared_ptr<const Schedule>& schedule);
  std::shared_ptr<const Family> family_of(std::uint64_t key) const;

  const std::uint64_t max_plans_;

  mutable ForkSafeMutex mutex_;              // Guards all that follows.
  std::map<std::uint64_t, Entry> families_;  // By RunShape::family().
  std::vector<Recent> recent_;               // The newest first.
  std::uint64_t learned_version_ = 0;
  Stats largest_;
};

}  // namespace memplan::detail
