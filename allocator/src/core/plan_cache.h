#pragma once

#include <array>
#include <map>
#include <memory>
#include <set>
#include <stop_token>
#include <string>
#include <vector>

#include "core/fork_safe_mutex.h"
#include "core/log.h"
#include "core/pool_user.h"
#include "core/run_state.h"
#include "core/shape_class.h"
#include "memplan/options.h"
#include "memplan/stats.h"

namespace memplan::detail {

/// One model's shape classes: which plan a request gets, and when to make another. Thread-safe.
/// Open runs and planning jobs keep it alive.
class PlanCache final : public RunOwner, public std::enable_shared_from_this<PlanCache> {
 public:
  using MakeOriginSource = std::unique_ptr<OriginSource> (*)();

  /// Takes resolved options. `libtorch` is the version that traces are stamped with.
  PlanCache(Options options, std::string libtorch, MakeOriginSource make_origin_source);

  /// Null inside a run of the same model, and if the heap is exhausted.
  std::shared_ptr<RunState> open(const InputShape& shape, int threads) noexcept;
  void finish(const RunSetup& setup, const Tally& tally, RunOutcome outcome) override;

  void add_schedule(std::shared_ptr<const Schedule> schedule);
  void add_trace(Trace trace);
  void wait_for_plans() { Worker::instance().wait(this); }
  void cancel_planning() { cancelled_.request_stop(); }

  std::vector<Plan> plans() const;
  Stats stats() const;
  const Options& options() const { return options_; }
  const Log& log() const { return log_; }

 private:
  /// What to do once the lock is released.
  struct Notes {
    std::string info;
    std::string warning;
  };

  struct TracedSizes {
    int size_step = -1;
    std::vector<std::uint64_t> sizes;
  };

  // These need the lock.
  bool note_shape(const InputShape& shape);  // True once the model's shapes vary.
  ShapeClass* find_or_admit(const ClassKey& key, bool must_admit, Notes& notes);
  std::shared_ptr<const Schedule> nearest_schedule(const ClassKey& key) const;
  void judge_plan(ShapeClass& shape_class, const Tally& tally, Notes& notes);
  bool is_worth_planning(ShapeClass& shape_class, const Tally& tally, const RunOutcome& outcome);

  void plan_in_background(const ClassKey& key, Trace trace, ShapeClass::Need need);
  void fit_to_class(const ClassKey& key, Trace& trace);
  void plan(const ClassKey& key, Trace trace, ShapeClass::Need need);
  void adopt(const ClassKey& key, std::shared_ptr<const Schedule> schedule, std::string_view why,
             bool from_outside);
  void stop_planning(const ClassKey& key);
  void write(const Notes& notes) const;

  const Options options_;
  const std::string libtorch_;
  const MakeOriginSource make_origin_source_;
  const Log log_;
  const PoolUser pool_user_;
  std::stop_source cancelled_;

  mutable ForkSafeMutex mutex_;  // Guards all that follows.
  std::map<ClassKey, ShapeClass> classes_;
  std::vector<std::uint64_t> first_orders_;  // Of the traces before the first plan.
  std::set<std::uint64_t> first_shapes_;
  std::array<TracedSizes, 2> last_sizes_;  // From the last two size steps that were planned.
  std::uint64_t clock_ = 0;
  std::uint64_t refused_classes_ = 0;
  bool has_replayed_ = false;
  bool warned_of_refusal_ = false;
  bool warned_of_length_ = false;
  bool awaiting_first_run_ = false;  // Plans were loaded, and no run has ended since.
  Stats totals_;
};

}  // namespace memplan::detail
