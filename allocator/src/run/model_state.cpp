#include "run/model_state.h"

#include "base/units.h"
#include "limit/kernel_cache.h"
#include "run/thread_runs.h"

namespace memplan::detail {
namespace {

// Under a limit, another shape's plan may pass the prediction by one part in this many.
constexpr std::uint64_t tolerated_arena_excess = 4;

// Outputs come on top of the arena, since its top may be another run's by the time they are made.
Demand demand_of(const Estimate& estimate, const Schedule* schedule) {
  if (!estimate.likely_bytes) return {.is_known = false};
  if (schedule == nullptr) return {*estimate.likely_bytes, estimate.certain_bytes};
  return {std::max(*estimate.likely_bytes, schedule->arena_bytes + schedule->output_bytes),
          std::max(estimate.certain_bytes, schedule->arena_bytes)};
}

}  // namespace

ModelState::ModelState(Runtime& runtime, Options options, Host host)
    : RunOwner(runtime, options),
      options_(std::move(options)),
      host_(std::move(host)),
      log_(options_),
      store_(
          std::make_shared<PlanStore>(options_, pool_budget(), runtime.background, runtime.pool)),
      member_(runtime.gate, Limits(options_, runtime.system)),
      totals_(runtime.pool),
      observer_(runtime.system, host_.signs),
      reporter_(runtime, options_, member_, [this] { return stats(); }),
      awaits_kernel_cache_(member_.limits.takes_stored_kernel_cache) {
  if (!awaits_kernel_cache_) bound_kernel_caches(member_.limits, runtime.system, log_);
  warn_if_limit_is_passed();
}

std::shared_ptr<ModelState> ModelState::make(Runtime& runtime, Options options, Host host) {
  const std::shared_ptr<ModelState> model(
      new ModelState(runtime, std::move(options), std::move(host)));
  runtime.models.add(model->reporter_.label(), model, model->reporter_.has_stats_files());
  return model;
}

void ModelState::note_first_run() {
  if (awaits_kernel_cache_.exchange(false, std::memory_order_relaxed)) {
    log_.info("kernel_cache is auto, and no plan that was loaded recorded a value");
    bound_kernel_caches(member_.limits, runtime().system, log_);
  }
  reporter_.note_first_run();
}

PlanFiles::Loaded ModelState::load(const std::filesystem::path& path, const Environment& here) {
  PlanFiles::Loaded loaded = store_->load(path, here);
  note_loaded(loaded.schedules);
  return loaded;
}

void ModelState::add_plan(Plan plan) {
  const auto schedule = std::make_shared<const Schedule>(std::move(plan));
  store_->add_plans({&schedule, 1});
  note_loaded({&schedule, 1});
}

void ModelState::note_loaded(std::span<const std::shared_ptr<const Schedule>> schedules) {
  std::uint64_t recorded = 0;
  for (const auto& schedule : schedules) {
    reporter_.health().note_stored(schedule->plan.trace);
    recorded = std::max(recorded, schedule->plan.trace.kernel_cache);
  }
  if (recorded == 0 || !awaits_kernel_cache_.exchange(false, std::memory_order_relaxed)) return;
  Limits limits = member_.limits;
  limits.kernel_cache = std::min(recorded, KernelNeeds::full_cache);
  bound_kernel_caches(limits, runtime().system, log_);
}

void ModelState::add_trace(Trace trace) {
  reporter_.health().note_stored(trace);
  store_->add_trace(std::move(trace));
}

std::vector<Plan> ModelState::plans_to_store() const {
  std::vector<Plan> all = plans();
  const std::uint64_t wanted = runtime().models.kernels().wanted;
  for (Plan& plan : all) {
    if (plan.trace.kernels > 0) plan.trace.kernel_cache = wanted;
    if (!options_.name.empty()) plan.trace.model = options_.name;
  }
  return all;
}

void ModelState::warn_if_limit_is_passed() const {
  const std::optional<std::uint64_t> limit = member_.limits.memory_bytes;
  if (!limit) return;
  const std::uint64_t held = runtime().system.anonymous_bytes();
  if (held == 0) {
    log_.warn(
        "this system does not tell the process's memory, so memory_limit counts only tensors");
  } else if (less(held, runtime().pool.usage().resident_bytes) >= *limit) {
    log_.warn("memory_limit is " + in_megabytes(*limit) + ", which is below the " +
              in_megabytes(held) +
              " that the process already holds. Every request will be refused");
  }
}

std::shared_ptr<RunState> ModelState::open(RunShape shape) noexcept {
  return open_run(shared_from_this(), std::move(shape), Nesting::waits);
}

RunSetup ModelState::prepare(const RunShape& shape) {
  if (!has_run_.load(std::memory_order_relaxed) &&
      !has_run_.exchange(true, std::memory_order_relaxed)) {
    note_first_run();
  }
  Choice choice = store_->choose(shape);
  RunSetup setup{.schedule = std::move(choice.schedule), .basis = choice.basis};
  if (choice.traces) {
    setup.max_trace_events = options_.max_trace_events;
    if (host_.make_origin_source != nullptr) setup.origins = host_.make_origin_source();
  }
  if (runtime().gate.has_limit()) {
    const Estimate estimate = store_->estimate(shape);
    const std::uint64_t likely = estimate.likely_bytes.value_or(0);
    // A plan that was not traced for this class could take room that the run then lacks.
    if (setup.schedule && (setup.schedule->is_derived || setup.basis != Basis::settled) &&
        setup.schedule->arena_bytes > likely + likely / tolerated_arena_excess) {
      setup.schedule.reset();
      setup.basis = Basis::provisional;
    }
    setup.demand = demand_of(estimate, setup.schedule.get());
  }
  if (member_.is_limited()) setup.member = &member_;
  return setup;
}

void ModelState::finish(const RunShape& shape, RunReport& run) {
  observer_.end(run);
  totals_.add(run);
  reporter_.note_finished(shape, run);
  store_->learn(shape, run, host_.version);
}

Stats ModelState::stats() const {
  Stats stats = totals_.read();
  store_->describe(stats);
  member_.describe(stats);
  stats.recent_planned_share = reporter_.health().recent_planned_share();
  return stats;
}

}  // namespace memplan::detail
