#include "plans/plan_files.h"

#include <algorithm>

#include "memplan/error.h"
#include "memplan/files.h"

namespace memplan::detail {
namespace {

std::string describe(const Environment& environment) {
  return "LibTorch " + environment.libtorch + " with " + std::to_string(environment.threads) +
         " intra-op thread" + (environment.threads == 1 ? "" : "s");
}

bool serve_same_runs(const Plan& one, const Plan& other) {
  return one.trace.environment == other.trace.environment && one.trace.shape == other.trace.shape;
}

bool holds_lessons(const std::filesystem::path& path, bool with_requests) try {
  if (!std::filesystem::is_regular_file(path)) return false;
  const PlanFile content = load_plan_file(path);
  return !content.plans.empty() || (with_requests && !content.requests.empty());
} catch (const Error&) {
  return false;
}

}  // namespace

PlanFiles::Loaded PlanFiles::load(const std::filesystem::path& path, const Environment& here) {
  PlanFile content = load_plan_file(path);
  Loaded loaded{.requests = std::move(content.requests)};
  std::vector<std::shared_ptr<const Plan>> skipped;
  for (Plan& plan : content.plans) {
    const Environment& there = plan.trace.environment;
    if (there == here && loaded.schedules.size() < max_plans_) {
      loaded.schedules.push_back(std::make_shared<Schedule>(std::move(plan)));
      continue;
    }
    loaded.skipped.push_back(there == here ? "the file holds more than max_plans"
                                           : "it was made for " + describe(there) +
                                                 ", and this is " + describe(here));
    skipped.push_back(std::make_shared<Plan>(std::move(plan)));
  }
  if (skipped.empty()) return loaded;
  log_.warn("tracing replaces " + std::to_string(skipped.size()) + " of the plans in " +
            path.string() + ", as for " + to_string(skipped.front()->trace.shape) + ": " +
            loaded.skipped.front());
  decltype(skipped_) before;  // So that no plan is freed under the lock.
  const std::lock_guard guard(mutex_);
  before = skipped_;
  std::erase_if(skipped_, [&](const auto& earlier) {
    return std::ranges::any_of(skipped,
                               [&](const auto& plan) { return serve_same_runs(*plan, *earlier); });
  });
  skipped_.insert(skipped_.end(), skipped.begin(), skipped.end());
  return loaded;
}

void PlanFiles::save(PlanFile content, const std::filesystem::path& path) const {
  std::vector<Plan>& plans = content.plans;
  // A process that has learnt nothing must not replace what another has.
  if (plans.empty() && holds_lessons(path, content.requests.empty())) return;
  Lock lock(mutex_);
  auto skipped = skipped_;
  lock.unlock();
  std::erase_if(skipped, [&](const auto& earlier) {
    return std::ranges::any_of(plans,
                               [&](const Plan& plan) { return serve_same_runs(plan, *earlier); });
  });
  for (const auto& plan : skipped) plans.push_back(*plan);
  save_plan_file(content, path);
}

}  // namespace memplan::detail
