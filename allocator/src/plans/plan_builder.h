#pragma once

#include <memory>
#include <stop_token>
#include <string_view>

#include "base/background_thread.h"
#include "plans/escapes.h"
#include "plans/plan_table.h"
#include "plans/sizing.h"
#include "pool/pool.h"

namespace memplan::detail {

/// Turns one model's traces into plans, and puts them in its table. Thread-safe.
/// Its jobs keep it alive.
class PlanBuilder : public std::enable_shared_from_this<PlanBuilder> {
 public:
  PlanBuilder(const Options& options, std::shared_ptr<PlanTable> table,
              BackgroundThread& background, Pool& pool);

  Escapes& escapes() { return escapes_; }

  /// `asking` is the state that the trace's class was in.
  void build_in_background(const ClassKey& key, Trace trace, ShapeClass::State asking) noexcept;
  /// Throws Error for a bad trace.
  void build_now(Trace trace);
  void adopt_loaded(const std::shared_ptr<const Schedule>& schedule);

  void wait() { background_.wait(this); }
  void cancel() { cancelled_.request_stop(); }

 private:
  void build(const ClassKey& key, Trace trace, ShapeClass::State asking);
  void trim_heap_after(const Trace& planned) const;
  void announce(const Schedule& schedule, std::string_view why) const;

  const Options options_;
  const Log log_;
  const std::shared_ptr<PlanTable> table_;
  BackgroundThread& background_;
  Pool& pool_;
  Escapes escapes_;
  Sizing sizing_;
  std::stop_source cancelled_;
};

}  // namespace memplan::detail
