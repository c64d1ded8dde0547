#include "memplan/model_memory.h"

#include "core/plan_cache.h"
#include "core/pool.h"
#include "core/resolve_options.h"
#include "memplan/files.h"
#include "memplan/torch_compat.h"
#include "operator_names.h"
#include "request.h"
#include "router.h"

namespace memplan {
namespace {

void warn_once_if_replaced(const detail::Log& log) {
  static constinit std::atomic<bool> warned{false};  // Relaxed: it publishes no data.
  if (detail::router_is_current() || warned.exchange(true, std::memory_order_relaxed)) return;
  log.warn("another CPU allocator was installed after memplan's. Only what it forwards is planned");
}

std::string describe(const Environment& environment) {
  return "LibTorch " + environment.libtorch + " with " + std::to_string(environment.threads) +
         " intra-op thread" + (environment.threads == 1 ? "" : "s");
}

}  // namespace

ModelMemory::ModelMemory(Options options)
    : cache_(std::make_shared<detail::PlanCache>(detail::resolve_options(std::move(options)),
                                                 TORCH_VERSION,
                                                 [] { return detail::watch_operators({}); })) {
  if (cache_->options().enabled) detail::install_router();
}

ModelMemory::~ModelMemory() {
  cache_->cancel_planning();
}

Run ModelMemory::run(Inputs inputs) {
  if (!cache_->options().enabled) return {};
  warn_once_if_replaced(cache_->log());
  return Run(cache_->open(detail::shape_of(inputs), detail::intra_op_threads()));
}

Run ModelMemory::run() {
  return run(Inputs());
}

void ModelMemory::wait_for_plans() {
  cache_->wait_for_plans();
}

Stats ModelMemory::stats() const {
  return cache_->stats();
}

const Options& ModelMemory::options() const {
  return cache_->options();
}

void ModelMemory::trim() {
  detail::Pool::instance().trim();
}

void ModelMemory::save(const std::filesystem::path& path) {
  // Switched off, it has learnt nothing, and must not replace good plans with none.
  if (!cache_->options().enabled && cache_->stats().plans == 0 && std::filesystem::exists(path)) {
    return;
  }
  wait_for_plans();
  save_plans(plans(), path);
}

LoadResult ModelMemory::load(const std::filesystem::path& path) {
  const Environment here = detail::current_environment();
  LoadResult result;
  std::vector<std::shared_ptr<const detail::Schedule>> schedules;
  for (Plan& plan : load_plans(path)) {
    if (plan.trace.environment != here) {
      result.skipped.push_back("it was made for " + describe(plan.trace.environment) +
                               ", and this is " + describe(here));
    } else if (schedules.size() == cache_->options().max_plans) {
      result.skipped.emplace_back("the file holds more than max_plans");
    } else {
      schedules.push_back(std::make_shared<detail::Schedule>(std::move(plan)));
    }
  }
  for (auto& schedule : schedules) cache_->add_schedule(std::move(schedule));
  result.loaded = schedules.size();
  if (!result.skipped.empty()) {
    cache_->log().warn("tracing replaces " + std::to_string(result.skipped.size()) +
                       " of the plans in " + path.string() + ": " + result.skipped.front());
  }
  return result;
}

std::vector<Plan> ModelMemory::plans() const {
  return cache_->plans();
}

void ModelMemory::add_plan(Plan plan) {
  cache_->add_schedule(std::make_shared<detail::Schedule>(std::move(plan)));
}

void ModelMemory::add_trace(Trace trace) {
  cache_->add_trace(std::move(trace));
}

}  // namespace memplan
