#include "plans/plan_builder.h"

#include "memplan/suite.h"
#include "plans/merge_traces.h"

namespace memplan::detail {
namespace {

using State = ShapeClass::State;

// Planning a trace this long takes megabytes of heap, which no other thread would reuse.
constexpr std::size_t min_events_to_trim_heap = 16'384;

std::string_view reason_for(State asking, bool had_plan) {
  if (!had_plan) return "its shape class had none";
  switch (asking) {
    case State::escaping:
      return "a run kept a tensor that had a slot";
    case State::oversized:
      return "runs used little of the earlier one";
    case State::cautious:
      return "runs freed what the earlier one placed apart";
    default:
      return "runs deviated from the earlier one";
  }
}

}  // namespace

PlanBuilder::PlanBuilder(const Options& options, std::shared_ptr<PlanTable> table,
                         BackgroundThread& background, Pool& pool)
    : options_(options),
      log_(options.log_level),
      table_(std::move(table)),
      background_(background),
      pool_(pool) {}

void PlanBuilder::build_in_background(const ClassKey& key, Trace trace, State asking) noexcept try {
  background_.submit(this, [self = shared_from_this(), key, trace = std::move(trace), asking] {
    try {
      self->build(key, trace, asking);
      self->trim_heap_after(trace);
    } catch (const std::exception& error) {
      self->table_->fail_planning(key);
      self->log_.warn(std::string("planning failed, and is tried again later: ") + error.what());
    } catch (...) {
      self->table_->fail_planning(key);
    }
  });
} catch (const std::bad_alloc&) {
  table_->fail_planning(key);
}

void PlanBuilder::build_now(Trace trace) {
  validate_trace(trace);
  const ClassKey key = ClassKey::of(trace.shape, trace.environment.threads);
  build(key, std::move(trace), State::unplanned);
}

void PlanBuilder::build(const ClassKey& key, Trace trace, State asking) {
  if (asking == State::cautious) escapes_.forget();
  escapes_.place_apart(trace);
  sizing_.fit_to_class(key, trace, table_->shapes_vary(trace.shape));
  const auto earlier = table_->schedule_of(key);
  if (earlier && asking != State::oversized) {
    trace = merge_traces(earlier->plan.trace, std::move(trace), options_.max_trace_events);
  }

  const std::stop_callback at_exit(background_.stop_token(), [this] { cancel(); });
  PlanOptions plan_options;
  plan_options.strategy = options_.strategy;
  plan_options.stop = cancelled_.get_token();
  if (cancelled_.stop_requested()) return;
  Offsets offsets;
  try {
    offsets = plan_buffers(buffers_of(trace), plan_options).offsets;
  } catch (const std::exception&) {
    if (!cancelled_.stop_requested()) throw;
  }
  if (cancelled_.stop_requested()) return;

  trim_heap_after(trace);
  const auto schedule = std::make_shared<Schedule>(Plan{std::move(trace), std::move(offsets)});
  if (table_->adopt(key, schedule, false)) pool_.end_warm_up(schedule->arena_bytes);
  announce(*schedule, reason_for(asking, earlier != nullptr));
}

void PlanBuilder::trim_heap_after(const Trace& planned) const {
  if (planned.events.size() >= min_events_to_trim_heap) pool_.system().trim_heap();
}

void PlanBuilder::adopt_loaded(const std::shared_ptr<const Schedule>& schedule) {
  const Trace& trace = schedule->plan.trace;
  table_->adopt(ClassKey::of(trace.shape, trace.environment.threads), schedule, true);
  announce(*schedule, "it was loaded");
}

void PlanBuilder::announce(const Schedule& schedule, std::string_view why) const {
  log_.info("adopted a plan, as " + std::string(why) + ": " +
            std::to_string(schedule.slots.size()) + " allocations, arena " +
            std::to_string(schedule.arena_bytes) + " bytes, bound " +
            std::to_string(schedule.bound_bytes));
}

}  // namespace memplan::detail
