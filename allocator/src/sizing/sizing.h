#pragma once

#include <map>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "base/backoff.h"
#include "base/fork_safe_mutex.h"
#include "memplan/stats.h"
#include "replay/run_report.h"
#include "sizing/family.h"

namespace memplan::detail {

/// A run that held more than its sizes' functions allowed for, as one that depends on data may.
struct Precedent {
  std::uint64_t held_bytes = 0;
  std::uint64_t expected_bytes = 0;
};

/// Turns the shape of a request that was never traced into sizes, for one model. It decides
/// whether another shape is worth tracing. Thread-safe.
class Sizing {
 public:
  struct Offer {
    std::shared_ptr<const Schedule> schedule;  ///< Null if there is no basis for one.
    bool wants_trace = true;
    std::optional<Family::Forecast> loose;  ///< Set if the planner should try for a tighter one.
    bool is_settled = false;                ///< Its family is its own, and has had its warm-up.
  };

  explicit Sizing(std::uint64_t max_plans) : max_plans_(max_plans) {}

  Offer offer(const RunShape& request);

  /// Learns from a completed run that followed an offer. True if its trace would teach more.
  bool observe(const RunShape& request, const RunReport& run);
  /// Says what came of an offer's `loose`.
  void note_tightening(const RunShape& request, bool succeeded);

  /// The same `ticket` goes to relearn(), with the schedules as they are after this call.
  std::uint64_t take_ticket();
  /// Learns again the families whose samples have changed.
  void relearn(std::uint64_t ticket, const std::vector<std::shared_ptr<const Schedule>>& schedules);

  /// With outputs and margins. `precedents` are those of the family's traced shapes.
  std::optional<std::uint64_t> predict(const RunShape& request,
                                       std::vector<Precedent> precedents) const;

  /// Counts the largest plan that it has made.
  void describe(Stats& stats) const;

 private:
  using FamilyKey = std::pair<std::uint64_t, int>;  // With the number of threads.

  struct Entry {
    std::shared_ptr<const Family> family;
    std::uint32_t doubtful_runs = 0;  // Left to trace, since a run fitted poorly.
    Backoff tracing;
    Backoff tightening;
    InputShape worst_shape;
    Precedent worst;
  };
  struct Derived {
    std::uint64_t identity = 0;
    std::shared_ptr<const Schedule> schedule;
  };

  static FamilyKey key_of(const RunShape& request) { return {request.family(), request.threads}; }
  bool is_young(const Family& family) const;
  Offer derive(const RunShape& request, const Family& family);
  std::shared_ptr<const Family> family_of(const FamilyKey& key) const;

  const std::uint64_t max_plans_;

  mutable ForkSafeMutex mutex_;  // Guards all that follows.
  std::map<FamilyKey, Entry> families_;
  std::vector<Derived> recent_;  // The newest first.
  std::uint64_t last_ticket_ = 0;
  std::uint64_t learned_ticket_ = 0;
  std::uint64_t largest_arena_bytes_ = 0;
  std::uint64_t its_bound_bytes_ = 0;
};

}  // namespace memplan::detail
