#include "plans/plan_store.h"

#include <algorithm>

#include "memplan/suite.h"
#include "plans/merge_traces.h"

namespace memplan::detail {
namespace {

// Planning a trace this long takes megabytes of heap, which no other thread would reuse.
constexpr std::size_t min_events_to_trim_heap = 16'384;

}  // namespace

PlanStore::PlanStore(const Options& options, std::uint64_t pool_budget,
                     BackgroundThread& background, Pool& pool)
    : options_(options),
      log_(options),
      background_(background),
      pool_(pool),
      table_(options, pool_budget),
      derived_(options.max_plans),
      files_(options) {}

Choice PlanStore::choose(const RunShape& shape) {
  const std::optional<Choice> own = table_.choose(shape);
  if (own && own->basis == Basis::settled) return *own;

  Choice choice = derived_.choose(shape);
  if (!choice.schedule) choice.schedule = table_.stand_in_for(shape);
  choice.traces = own ? own->traces : choice.traces && table_.admits_class();
  if (!own && choice.basis != Basis::settled && table_.is_full()) choice.basis = Basis::crowded_out;
  return choice;
}

void PlanStore::learn(const RunShape& shape, RunReport& run, const std::string& libtorch) {
  estimator_.learn(shape, run);
  if (run.completed) escapes_.learn(run);
  if (run.trace) {
    run.trace->shape = shape.shape();
    run.trace->environment = {libtorch, shape.threads};
  }
  const bool was_derived = run.completed && run.replayed && run.schedule->is_derived;
  const bool deserves_class = !was_derived || derived_.learn(shape, run);
  for (PlanningJob& job : table_.learn(shape, run, deserves_class)) {
    plan_in_background(std::move(job));
  }
}

void PlanStore::plan_in_background(PlanningJob job) noexcept {
  const ClassKey key = job.key;
  try {
    background_.submit(this, [self = shared_from_this(), job = std::move(job)] {
      try {
        self->plan(job);
        self->trim_heap_after(job.trace);
        // This goes behind the traces that are waiting, so that one round learns from them all.
        self->background_.submit(self.get(), [self] { self->relearn_families(); });
      } catch (const std::exception& error) {
        self->table_.fail_planning(job.key);
        self->log_.warn("planning failed for " + to_string(job.trace.shape) +
                        ", and is tried again later: " + error.what());
      } catch (...) {
        self->table_.fail_planning(job.key);
      }
    });
  } catch (const std::bad_alloc&) {
    table_.fail_planning(key);
  }
}

std::optional<Offsets> PlanStore::offsets_for(const Trace& trace) {
  std::stop_source stop;
  const auto request_stop = [&] { stop.request_stop(); };
  const std::stop_callback if_cancelled(cancelled_.get_token(), request_stop);
  std::optional<Offsets> offsets;
  const bool has_finished = background_.run_interruptibly([&](const std::stop_token& interruption) {
    const std::stop_callback if_interrupted(interruption, request_stop);
    try {
      if (stop.stop_requested()) return;
      const PlanOptions options{.strategy = options_.strategy, .stop = stop.get_token()};
      offsets = plan_buffers(buffers_of(trace), options).offsets;
    } catch (const std::exception&) {
      if (!stop.stop_requested()) throw;
    }
  });
  if (!has_finished || stop.stop_requested()) offsets.reset();
  return offsets;
}

void PlanStore::plan(PlanningJob job) {
  Trace& trace = job.trace;
  if (job.reason == Misfit::cautious) escapes_.forget();
  escapes_.place_apart(trace);
  const auto earlier = table_.schedule_of(job.key);
  if (earlier && job.reason != Misfit::oversized) {
    trace = merge_traces(earlier->plan.trace, std::move(trace), options_.max_trace_events);
  }
  std::optional<Offsets> offsets = offsets_for(trace);
  if (!offsets) return;
  trim_heap_after(trace);
  const auto schedule = std::make_shared<Schedule>(Plan{std::move(trace), *std::move(offsets)});
  if (table_.adopt(job.key, schedule, false)) pool_.end_warm_up(schedule->arena_bytes);
  announce(*schedule, earlier ? in_words(job.reason) : "its shape class had none");
}

void PlanStore::relearn_families() {
  if (!cancelled_.stop_requested()) derived_.relearn(table_.snapshot());
}

void PlanStore::trim_heap_after(const Trace& planned) const {
  if (planned.events.size() >= min_events_to_trim_heap) pool_.system().trim_heap();
}

void PlanStore::add_trace(Trace trace) {
  validate_trace(trace);
  const ClassKey key = ClassKey::of(trace);
  plan({key, std::move(trace)});
  if (const auto schedule = table_.schedule_of(key)) estimator_.note_stored(*schedule);
  relearn_families();
}

void PlanStore::add_plans(std::span<const std::shared_ptr<const Schedule>> schedules) {
  for (const auto& schedule : schedules) {
    table_.adopt(ClassKey::of(schedule->plan.trace), schedule, true);
    estimator_.note_stored(*schedule);
    announce(*schedule, "it was loaded");
  }
  relearn_families();
}

void PlanStore::add_missing_plans(std::vector<Plan> plans) {
  for (Plan& plan : plans) {
    if (table_.is_full() || table_.choose(RunShape(plan.trace))) continue;
    const auto schedule = std::make_shared<const Schedule>(std::move(plan));
    table_.adopt(ClassKey::of(schedule->plan.trace), schedule, false);
    estimator_.note_stored(*schedule);
    announce(*schedule, "another worker made it");
  }
  relearn_families();
}

PlanFiles::Loaded PlanStore::load(const std::filesystem::path& path, const Environment& here) {
  PlanFiles::Loaded loaded = files_.load(path, here);
  add_plans(loaded.schedules);
  return loaded;
}

std::vector<Plan> PlanStore::plans() const {
  std::vector<Plan> plans;
  for (const auto& schedule : table_.snapshot().schedules) {
    Trace& trace = plans.emplace_back(schedule->plan).trace;
    trace.worst_bytes = estimator_.worst_if_varying(RunShape(trace)).value_or(trace.worst_bytes);
  }
  std::ranges::stable_sort(plans, {}, [](const Plan& plan) {
    return std::pair(plan.trace.shape.structure, plan.trace.shape.elements);
  });
  return plans;
}

void PlanStore::describe(Stats& stats) const {
  table_.describe(stats);
  derived_.describe(stats);
}

void PlanStore::announce(const Schedule& schedule, std::string_view why) const {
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
