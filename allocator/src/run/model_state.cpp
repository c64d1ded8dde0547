#include "run/model_state.h"

#include "run/thread_runs.h"

namespace memplan::detail {

ModelState::ModelState(Runtime& runtime, Options options, std::string libtorch,
                       MakeOriginSource make_origin_source)
    : RunOwner(runtime, options),
      options_(std::move(options)),
      libtorch_(std::move(libtorch)),
      make_origin_source_(make_origin_source),
      log_(options_.log_level),
      table_(std::make_shared<PlanTable>(options_, pool_budget())),
      builder_(std::make_shared<PlanBuilder>(options_, table_, runtime.background, runtime.pool)),
      files_(options_),
      totals_(log_, runtime.pool) {}

std::shared_ptr<RunState> ModelState::open(Request request) noexcept {
  return open_run(shared_from_this(), std::move(request), Nesting::waits);
}

RunSetup ModelState::prepare(const Request& request) {
  PlanTable::Choice choice = table_->choose(request.shape, request.threads);
  RunSetup setup{.schedule = std::move(choice.schedule)};
  if (setup.schedule) {
    setup.stretch = Sizing::stretch_for(setup.schedule->plan.trace.shape, request.shape);
  }
  if (choice.traces) {
    setup.max_trace_events = options_.max_trace_events;
    if (make_origin_source_ != nullptr) setup.origins = make_origin_source_();
  }
  return setup;
}

void ModelState::finish(const Request& request, RunReport& run) {
  totals_.add(run);
  if (run.completed && !run.escaped_slots.empty()) {
    builder_->escapes().note(run.schedule->plan.trace, run.escaped_slots);
  }
  if (run.trace) {
    run.trace->shape = request.shape;
    run.trace->environment = {libtorch_, request.threads};
  }
  const ClassKey key = ClassKey::of(request.shape, request.threads);
  if (const auto asking = table_->learn(key, run); asking && run.trace) {
    builder_->build_in_background(key, *std::move(run.trace), *asking);
  }
}

std::vector<Plan> ModelState::plans() const {
  std::vector<Plan> plans;
  for (const auto& schedule : table_->schedules()) plans.push_back(schedule->plan);
  return plans;
}

Stats ModelState::stats() const {
  Stats stats = totals_.read();
  table_->describe(stats);
  return stats;
}

}  // namespace memplan::detail
