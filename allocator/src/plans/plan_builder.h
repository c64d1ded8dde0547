#pragma once

#include <atomic>
#include <memory>
#include <span>
#include <stop_token>
#include <string_view>

#include "base/background_thread.h"
#include "memplan/suite.h"
#include "plans/escapes.h"
#include "plans/plan_table.h"
#include "pool/pool.h"
#include "sizing/sizing.h"

namespace memplan::detail {

/// Turns one model's traces into plans, puts them in its table, and has its sizing learn from
/// them. Thread-safe. Its jobs keep it alive.
class PlanBuilder : public std::enable_shared_from_this<PlanBuilder> {
 public:
  PlanBuilder(const Options& options, std::shared_ptr<PlanTable> table,
              std::shared_ptr<Sizing> sizing, BackgroundThread& background, Pool& pool);

  Escapes& escapes() { return escapes_; }

  void build_in_background(PlanningJob job) noexcept;
  /// Looks for a tighter arrangement, unless it is already looking for one.
  void tighten_in_background(const RunShape& request, Family::Forecast forecast,
                             std::uint64_t arena_bytes) noexcept;

  /// Throws Error for a bad trace.
  void build_now(Trace trace);
  void adopt_loaded(std::span<const std::shared_ptr<const Schedule>> schedules);

  void wait() { background_.wait(this); }
  void cancel() { cancelled_.request_stop(); }

 private:
  void build(PlanningJob job);
  void relearn();
  /// Calls `plan` with the options. False if planning was cancelled.
  bool run_planner(const std::function<void(const PlanOptions&)>& plan);
  void trim_heap_after(const Trace& planned) const;
  void announce(const Schedule& schedule, std::string_view why) const;

  const Options options_;
  const Log log_;
  const std::shared_ptr<PlanTable> table_;
  const std::shared_ptr<Sizing> sizing_;
  BackgroundThread& background_;
  Pool& pool_;
  Escapes escapes_;
  std::stop_source cancelled_;
  std::atomic<bool> is_tightening_{false};  // Relaxed: it publishes no data.
};

}  // namespace memplan::detail
