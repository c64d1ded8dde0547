#include "plans/plan_builder.h"

#include "plans/merge_traces.h"
#include "sizing/layout.h"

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
                         std::shared_ptr<Sizing> sizing, BackgroundThread& background, Pool& pool)
    : options_(options),
      log_(options),
      table_(std::move(table)),
      sizing_(std::move(sizing)),
      background_(background),
      pool_(pool) {}

void PlanBuilder::build_in_background(PlanningJob job) noexcept {
  const ClassKey key = job.key;
  try {
    background_.submit(this, [self = shared_from_this(), job = std::move(job)] {
      try {
        self->build(job);
        self->trim_heap_after(job.trace);
        // Behind the traces that are waiting, so that one round learns from them all.
        self->background_.submit(self.get(), [self] { self->relearn(); });
      } catch (const std::exception& error) {
        self->table_->fail_planning(job.key);
        self->log_.warn("planning failed for " + to_string(job.trace.shape) +
                        ", and is tried again later: " + error.what());
      } catch (...) {
        self->table_->fail_planning(job.key);
      }
    });
  } catch (const std::bad_alloc&) {
    table_->fail_planning(key);
  }
}

void PlanBuilder::tighten_in_background(const RunShape& request, Family::Forecast forecast,
                                        std::uint64_t arena_bytes) noexcept try {
  if (is_tightening_.exchange(true, std::memory_order_relaxed)) return;
  background_.submit(
      this, [self = shared_from_this(), shape = request.shape(), threads = request.threads,
             forecast = std::move(forecast), arena_bytes] {
        bool is_tighter = false;
        try {
          self->run_planner([&](const PlanOptions& options) {
            is_tighter = find_arrangement(forecast, arena_bytes, options);
          });
          self->sizing_->note_tightening(RunShape(shape, threads), is_tighter);
        } catch (...) {  // NOLINT(bugprone-empty-catch): the looser plan goes on serving.
        }
        self->is_tightening_.store(false, std::memory_order_relaxed);
      });
} catch (const std::bad_alloc&) {
  is_tightening_.store(false, std::memory_order_relaxed);
}

void PlanBuilder::build_now(Trace trace) {
  validate_trace(trace);
  const ClassKey key = ClassKey::of(trace);
  build({key, std::move(trace)});
  relearn();
}

bool PlanBuilder::run_planner(const std::function<void(const PlanOptions&)>& plan) {
  const std::stop_callback at_exit(background_.stop_token(), [this] { cancel(); });
  try {
    if (!cancelled_.stop_requested())
      plan({.strategy = options_.strategy, .stop = cancelled_.get_token()});
  } catch (const std::exception&) {
    if (!cancelled_.stop_requested()) throw;
  }
  return !cancelled_.stop_requested();
}

void PlanBuilder::build(PlanningJob job) {
  Trace& trace = job.trace;
  if (job.asking == State::cautious) escapes_.forget();
  escapes_.place_apart(trace);
  const auto earlier = table_->schedule_of(job.key);
  if (earlier && job.asking != State::oversized) {
    trace = merge_traces(earlier->plan.trace, std::move(trace), options_.max_trace_events);
  }
  Offsets offsets;
  const auto plan = [&](const PlanOptions& options) {
    offsets = plan_buffers(buffers_of(trace), options).offsets;
  };
  if (!run_planner(plan)) return;
  trim_heap_after(trace);
  const auto schedule = std::make_shared<Schedule>(Plan{std::move(trace), std::move(offsets)});
  if (table_->adopt(job.key, schedule, false)) pool_.end_warm_up(schedule->arena_bytes);
  announce(*schedule, reason_for(job.asking, earlier != nullptr));
}

void PlanBuilder::relearn() {
  if (cancelled_.stop_requested()) return;
  const std::uint64_t ticket = sizing_->take_ticket();
  sizing_->relearn(ticket, table_->schedules());
}

void PlanBuilder::trim_heap_after(const Trace& planned) const {
  if (planned.events.size() >= min_events_to_trim_heap) pool_.system().trim_heap();
}

void PlanBuilder::adopt_loaded(std::span<const std::shared_ptr<const Schedule>> schedules) {
  for (const auto& schedule : schedules) {
    table_->adopt(ClassKey::of(schedule->plan.trace), schedule, true);
    announce(*schedule, "it was loaded");
  }
  relearn();
}

void PlanBuilder::announce(const Schedule& schedule, std::string_view why) const {
  if (schedule.slot_bytes == 0) {
    return log_.info("found nothing to plan for " + to_string(schedule.plan.trace.shape) +
                     ": the run freed no tensor of its own. explain() says why");
  }
  log_.info("adopted a plan, as " + std::string(why) + ": " + to_string(schedule.plan.trace.shape) +
            ", " + std::to_string(schedule.slots.size()) + " allocations, arena " +
            std::to_string(schedule.arena_bytes) + " bytes, bound " +
            std::to_string(schedule.bound_bytes));
}

}  // namespace memplan::detail
