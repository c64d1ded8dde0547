#include "memplan/model_memory.h"

#include <ATen/SequenceNumber.h>
#include <c10/core/GradMode.h>

#include "base/options.h"
#include "installed_allocator.h"
#include "measuring.h"
#include "memplan/metrics.h"
#include "memplan/torch_compat.h"
#include "observe/account.h"
#include "operator_names.h"
#include "read_inputs.h"
#include "run/model_state.h"

namespace memplan {
namespace {

// Autocast makes a node for each weight that it caches, even with gradients off.
std::uint64_t autograd_nodes() {
  return c10::GradMode::is_enabled() ? at::sequence_number::peek() : 0;
}

detail::ModelState::Host libtorch() {
  return {.version = TORCH_VERSION,
          .make_origin_source = [] { return detail::watch_operators({}); },
          .signs = {.autograd_nodes = autograd_nodes,
                    .is_displaced = [] { return !detail::allocator_is_current(); }},
          .threads = [] { return detail::current_environment().threads; }};
}

std::shared_ptr<detail::RunState> open_model_run(detail::ModelState& model, Inputs inputs) {
  if (!model.options().enabled || detail::is_measuring_a_call) return nullptr;
  return model.open(detail::read_inputs(inputs));
}

}  // namespace

ModelMemory::ModelMemory(Options options)
    : state_(detail::ModelState::make(detail::process_runtime(),
                                      detail::resolve_options(std::move(options)), libtorch())) {
  if (state_->options().enabled) detail::install_allocator();
}

ModelMemory::~ModelMemory() {
  state_->store().cancel();
  state_->runtime().models.let_go_of(*state_);
}

Request ModelMemory::request(Inputs sizes, const std::string& name) {
  detail::RequestSizes given = detail::read_sizes(sizes);
  if (const auto outer = detail::RequestHandle::current(); outer.try_join()) return Request(outer);
  const detail::RequestHandle handle(*this, name, std::move(given));
  if (!handle) return {};
  handle.enter();
  return Request(handle);
}

Run ModelMemory::run(Inputs inputs) {
  std::shared_ptr<detail::RunState> opened = open_model_run(*state_, inputs);
  const std::exception_ptr refusal = opened ? opened->refusal() : nullptr;
  Run run(std::move(opened));
  if (refusal) std::rethrow_exception(refusal);
  return run;
}

Run detail::run_that_fails_later(ModelMemory& memory, Inputs inputs) {
  return Run(open_model_run(state_of(memory), inputs));
}

Run ModelMemory::run() {
  return run(Inputs());
}

std::optional<std::uint64_t> ModelMemory::predict(Inputs inputs) const {
  return state_->predict(detail::read_inputs(inputs));
}

// A limit must hold the inputs too.
std::optional<std::uint64_t> ModelMemory::largest(
    const std::function<std::vector<c10::IValue>(std::uint64_t)>& make_inputs,
    std::uint64_t at_most, std::optional<std::uint64_t> bytes) const {
  detail::Gate& gate = state_->runtime().gate;
  if (!bytes && !gate.has_limit()) throw Error("largest needs bytes, as there is no memory_limit");
  const std::uint64_t most =
      bytes ? *bytes : detail::less(gate.room(), detail::Gate::request_margin_bytes);
  return detail::largest_within(most, at_most, [&](std::uint64_t n) {
    const detail::RunShape shape = detail::read_inputs(make_inputs(n));
    std::optional<std::uint64_t> need = state_->predict(shape);
    if (need && !bytes) *need += detail::input_bytes_of(shape.shape());
    return need;
  });
}

void ModelMemory::wait_for_plans() {
  state_->store().wait();
}

Stats ModelMemory::stats() const {
  return state_->stats();
}

Explanation ModelMemory::explain() const {
  return state_->explain();
}

const Options& ModelMemory::options() const {
  return state_->options();
}

void ModelMemory::trim() {
  state_->runtime().upkeep.trim();
}

void ModelMemory::save(const std::filesystem::path& path) {
  if (!state_->options().enabled && stats().plans == 0 && std::filesystem::exists(path)) return;
  wait_for_plans();
  state_->store().save(state_->content_to_store(), path);
}

LoadResult ModelMemory::load(const std::filesystem::path& path) {
  auto [schedules, skipped, requests] = state_->load(path, detail::current_environment());
  return {schedules.size(), std::move(skipped)};
}

std::vector<Plan> ModelMemory::plans() const {
  return state_->plans();
}

void ModelMemory::add_plan(Plan plan) {
  PlanFile content;
  content.plans.push_back(std::move(plan));
  state_->add(std::move(content));
}

void ModelMemory::add_trace(Trace trace) {
  state_->add_trace(std::move(trace));
}

detail::ModelState& detail::state_of(const ModelMemory& memory) {
  return *memory.state_;
}

PlanFile detail::content_to_store(const ModelMemory& memory) {
  return state_of(memory).content_to_store();
}

void detail::add_content(ModelMemory& memory, PlanFile content) {
  state_of(memory).add(std::move(content));
}

bool detail::set_up_program() {
  Options options = resolve_options({});
  if (!options.enabled) return false;
  options.name = "program";
  [[maybe_unused]] static const auto& kept =
      *new auto(ModelState::make(process_runtime(), std::move(options), libtorch()));
  install_allocator();
  return true;
}

bool detail::has_limits(const ModelMemory& memory) {
  const Limits& limits = state_of(memory).limits();
  return limits.memory_bytes || limits.asks_for_turns();
}

detail::RequestHandle::RequestHandle(ModelMemory& memory, const std::string& name,
                                     RequestSizes sizes)
    : state_(state_of(memory).make_request(name, std::move(sizes))) {}

std::string prometheus_metrics() {
  detail::ModelRegistry& models = detail::process_runtime().models;
  const std::string folder = detail::metrics_folder_of_process();
  if (folder.empty()) return detail::format_metrics({models.report()});
  models.post();
  std::vector<detail::Report> reports = models.reports.collect().live;
  std::erase_if(reports, [&](const auto& one) { return one.metrics_folder != folder; });
  for (detail::Report& report : reports)
    std::erase_if(report.models, std::not_fn(&detail::ModelStatus::was_used));
  return detail::format_metrics(reports);
}

Explanation explain() {
  detail::Runtime& runtime = detail::process_runtime();
  detail::Report report = runtime.models.report();
  report.findings = detail::all_findings_of({report});
  return detail::with_process(
      {.name = report.program,
       .account = detail::account_of(runtime.pool, runtime.models.before_first_run()),
       .kernel_cache = runtime.models.kernels().wanted},
      report);
}

}  // namespace memplan
