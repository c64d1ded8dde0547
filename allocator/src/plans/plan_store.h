#pragma once

#include <memory>
#include <span>
#include <stop_token>
#include <string>

#include "base/background_thread.h"
#include "plans/derived_plans.h"
#include "plans/escapes.h"
#include "plans/estimator.h"
#include "plans/plan_files.h"
#include "plans/plan_table.h"
#include "pool/pool.h"

namespace memplan::detail {

/// All that one model knows about its runs' memory. Before a run, choose() gives its plan and
/// estimate() its need. After it, learn() corrects both, and plans its trace on the background
/// thread if that would help. It is thread-safe, and must be held by a shared_ptr, because its
/// background jobs keep it alive.
class PlanStore : public std::enable_shared_from_this<PlanStore> {
 public:
  PlanStore(const Options& options, std::uint64_t pool_budget, BackgroundThread& background,
            Pool& pool);

  /// It counts nothing, so a run that waits may ask again, and one that never starts costs nothing.
  Choice choose(const RunShape& shape);
  Estimate estimate(const RunShape& shape) const { return estimator_.estimate(shape); }
  /// Learns from a run that has ended, even by failing. It may take the run's trace, which it
  /// stamps with the shape and with `libtorch`, the library's version.
  void learn(const RunShape& shape, RunReport& run, const std::string& libtorch);

  /// Plans a trace on the calling thread. Throws Error for a bad trace.
  void add_trace(Trace trace);
  /// Takes plans that were made elsewhere. Each is dropped if its first run shows that it was made
  /// for another model.
  void add_plans(std::span<const std::shared_ptr<const Schedule>> schedules);
  /// Takes those of another worker's plans whose shapes have none here, while there is room.
  void add_missing_plans(std::vector<Plan> plans);
  /// Adds those of a file's plans that were made for `here`. Throws as PlanFiles::load() does.
  PlanFiles::Loaded load(const std::filesystem::path& path, const Environment& here);
  /// Writes `content`, and with it the plans that load() skipped.
  void save(PlanFile content, const std::filesystem::path& path) const {
    files_.save(std::move(content), path);
  }
  /// The traced plans, each with the most that its shape's runs held if they vary.
  std::vector<Plan> plans() const;
  /// Fills in the statistics about plans.
  void describe(Stats& stats) const;

  /// Blocks until no trace is left to plan.
  void wait() { background_.wait(this); }
  /// Stops all planning, for good.
  void cancel() { cancelled_.request_stop(); }

 private:
  void plan_in_background(PlanningJob job) noexcept;
  void plan(PlanningJob job);
  void relearn_families();
  /// Empty if planning was cancelled or interrupted.
  std::optional<Offsets> offsets_for(const Trace& trace);
  void trim_heap_after(const Trace& planned) const;
  void announce(const Schedule& schedule, std::string_view why) const;

  const Options options_;
  const Log log_;
  BackgroundThread& background_;
  Pool& pool_;
  PlanTable table_;
  DerivedPlans derived_;
  Estimator estimator_{table_, derived_};
  Escapes escapes_;
  PlanFiles files_;
  std::stop_source cancelled_;
};

}  // namespace memplan::detail
