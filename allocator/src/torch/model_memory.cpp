#include "memplan/model_memory.h"

#include "base/options.h"
#include "installed_allocator.h"
#include "memplan/torch_compat.h"
#include "operator_names.h"
#include "request.h"
#include "run/model_state.h"

namespace memplan {
namespace {

void warn_once_if_replaced(const detail::Log& log) {
  static constinit std::atomic<bool> warned{false};  // Relaxed: it publishes no data.
  if (detail::allocator_is_current() || warned.exchange(true, std::memory_order_relaxed)) return;
  log.warn("another CPU allocator was installed after memplan's. Only what it forwards is planned");
}

std::shared_ptr<detail::RunState> open_model_run(detail::ModelState& model, Inputs inputs) {
  if (!model.options().enabled) return nullptr;
  warn_once_if_replaced(model.log());
  return model.open(detail::request_of(inputs));
}

}  // namespace

ModelMemory::ModelMemory(Options options)
    : state_(std::make_shared<detail::ModelState>(
          detail::process_runtime(), detail::resolve_options(std::move(options)), TORCH_VERSION,
          [] { return detail::watch_operators({}); })) {
  if (state_->options().enabled) detail::install_allocator();
}

ModelMemory::~ModelMemory() {
  state_->builder().cancel();
}

Run ModelMemory::run(Inputs inputs) {
  std::shared_ptr<detail::RunState> opened = open_model_run(*state_, inputs);
  const std::exception_ptr refusal = opened ? opened->refusal() : nullptr;
  Run run(std::move(opened));
  if (refusal) std::rethrow_exception(refusal);
  return run;
}

Run detail::run_that_fails_later(ModelMemory& memory, Inputs inputs) {
  return Run(open_model_run(*memory.state_, inputs));
}

Run ModelMemory::run() {
  return run(Inputs());
}

std::optional<std::uint64_t> ModelMemory::predict(Inputs inputs) const {
  return state_->predict(detail::request_of(inputs));
}

void ModelMemory::wait_for_plans() {
  state_->builder().wait();
}

Stats ModelMemory::stats() const {
  return state_->stats();
}

const Options& ModelMemory::options() const {
  return state_->options();
}

void ModelMemory::trim() {
  state_->runtime().pool.trim();
}

void ModelMemory::save(const std::filesystem::path& path) {
  if (!state_->options().enabled && stats().plans == 0 && std::filesystem::exists(path)) return;
  wait_for_plans();
  state_->files().save(plans(), path);
}

LoadResult ModelMemory::load(const std::filesystem::path& path) {
  auto [schedules, skipped] = state_->files().load(path, detail::current_environment());
  state_->builder().adopt_loaded(schedules);
  return {schedules.size(), std::move(skipped)};
}

std::vector<Plan> ModelMemory::plans() const {
  return state_->plans();
}

void ModelMemory::add_plan(Plan plan) {
  const auto schedule = std::make_shared<const detail::Schedule>(std::move(plan));
  state_->builder().adopt_loaded({&schedule, 1});
}

void ModelMemory::add_trace(Trace trace) {
  state_->builder().build_now(std::move(trace));
}

}  // namespace memplan
