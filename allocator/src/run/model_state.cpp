#include "run/model_state.h"

#include "base/units.h"
#include "limit/kernel_cache.h"
#include "plans/stand_in.h"
#include "run/thread_runs.h"

namespace memplan::detail {
namespace {

// Under a limit, another shape's plan may pass the prediction by one part in this many.
constexpr std::uint64_t tolerated_arena_excess = 4;

}  // namespace

ModelState::ModelState(Runtime& runtime, Options options, Host host)
    : RunOwner(runtime, options),
      options_(std::move(options)),
      host_(std::move(host)),
      log_(options_),
      table_(std::make_shared<PlanTable>(options_, pool_budget())),
      sizing_(std::make_shared<Sizing>(options_.max_plans)),
      builder_(std::make_shared<PlanBuilder>(options_, table_, sizing_, runtime.background,
                                             runtime.pool)),
      member_(runtime.gate, Limits(options_, runtime.system)),
      files_(options_),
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

void ModelState::adopt_loaded(std::span<const std::shared_ptr<const Schedule>> schedules) {
  builder_->adopt_loaded(schedules);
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
  builder_->build_now(std::move(trace));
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

std::shared_ptr<RunState> ModelState::open(RunShape request) noexcept {
  return open_run(shared_from_this(), std::move(request), Nesting::waits);
}

RunSetup ModelState::prepare(const RunShape& request) {
  if (!has_run_.load(std::memory_order_relaxed) &&
      !has_run_.exchange(true, std::memory_order_relaxed)) {
    note_first_run();
  }
  RunSetup setup;
  if (!runtime().gate.has_limit()) {
    choose_plan(request, setup);
  } else if (const std::optional<std::uint64_t> predicted = predict(request)) {
    const bool is_a_guess = choose_plan(request, setup);
    // A plan that is only a guess could take room that the request then lacks.
    if (is_a_guess && setup.stretch.scale(setup.schedule->arena_bytes) >
                          *predicted + *predicted / tolerated_arena_excess) {
      setup.schedule.reset();
      setup.basis = Basis::provisional;
    }
    setup.demand = Demands::of_predicted(*predicted, setup.schedule.get(), setup.stretch.scale);
  } else {
    setup.is_unpredicted = true;
    choose_plan(request, setup);
    if (std::exchange(setup.schedule, nullptr)) setup.basis = Basis::provisional;
    setup.demand = demands_.of_unpredicted(request);
  }
  if (member_.is_limited()) setup.member = &member_;
  return setup;
}

// A request gets its own class's plan, or else one from its family's functions, or else another's.
bool ModelState::choose_plan(const RunShape& request, RunSetup& setup) {
  std::optional<PlanTable::Choice> own = table_->choose(request);
  const bool must_borrow = !own || own->may_borrow;
  bool traces = own && own->traces;
  if (own) setup.schedule = std::move(own->schedule);
  setup.basis = must_borrow ? Basis::provisional : Basis::settled;
  if (must_borrow) {
    Sizing::Offer offer = sizing_->offer(request);
    if (offer.loose) {
      builder_->tighten_in_background(request, *std::move(offer.loose),
                                      offer.schedule->arena_bytes);
    }
    if (offer.is_settled) {
      setup.basis = Basis::settled;
    } else if (!own && table_->is_full()) {
      setup.basis = Basis::crowded_out;
    }
    setup.schedule = offer.schedule ? std::move(offer.schedule) : table_->stand_in_for(request);
    if (!own) traces = (offer.wants_trace || setup.is_unpredicted) && table_->admits_trace();
  }
  if (setup.schedule && !setup.schedule->is_derived) {
    setup.stretch = stretch_for(request.digest, setup.schedule->plan.trace.shape);
  }
  if (traces) {
    setup.max_trace_events = options_.max_trace_events;
    if (host_.make_origin_source != nullptr) setup.origins = host_.make_origin_source();
  }
  return must_borrow && setup.schedule;
}

void ModelState::finish(const RunShape& request, RunReport& run) {
  observer_.end(run);
  totals_.add(run);
  reporter_.note_finished(request, run);
  if (run.completed && run.was_unpredicted) demands_.note_unpredicted(request, run);
  // A run that lost its place may have put an output in the slot of some other buffer.
  const bool kept_its_place = run.tally.count_of(Deviation::extra_allocation) == 0 &&
                              run.tally.count_of(Deviation::missing_allocation) == 0;
  if (run.completed && kept_its_place && !run.escaped_slots.empty()) {
    builder_->escapes().note(run.schedule->plan.trace, run.escaped_slots);
  }
  if (run.trace) {
    run.trace->shape = request.shape();
    run.trace->environment = {host_.version, request.threads};
  }
  const bool was_derived = run.completed && run.schedule && run.schedule->is_derived;
  const bool deserves_class = !was_derived || sizing_->observe(request, run);
  for (PlanningJob& job : table_->learn(request, run, deserves_class)) {
    builder_->build_in_background(std::move(job));
  }
}

std::optional<std::uint64_t> ModelState::predict(const RunShape& request) const {
  if (const auto bytes = table_->worst_case_of(request)) return bytes;
  return sizing_->predict(request, table_->precedents_for(request));
}

Stats ModelState::stats() const {
  Stats stats = totals_.read();
  table_->describe(stats);
  sizing_->describe(stats);
  member_.describe(stats);
  stats.recent_planned_share = reporter_.health().recent_planned_share();
  return stats;
}

}  // namespace memplan::detail
