#include "plans/derived_plans.h"

#include <algorithm>

#include "memplan/error.h"
#include "sizing/layout.h"

namespace memplan::detail {
namespace {

// Enough to pin down strides and offsets in three variables. Until then every new shape is traced.
constexpr std::size_t samples_of_warm_up = 12;
// Past either of these, further samples come ever more slowly. The second is about 12 MB.
constexpr std::size_t samples_taken_freely = 40;
constexpr std::size_t events_kept_freely = 200'000;

// Schedules are kept for shapes that come again soon. This many steps take 2 MB.
constexpr std::size_t max_recent_schedules = 32;
constexpr std::size_t max_recent_steps = 48'000;

bool is_costly(const Family& family) {
  std::size_t events = 0;
  for (const auto& sample : family.samples()) events += sample->steps.size();
  return family.samples().size() >= samples_taken_freely || events >= events_kept_freely;
}

}  // namespace

bool DerivedPlans::is_young(const Family& family) const {
  return family.samples().size() < std::min<std::uint64_t>(samples_of_warm_up, max_plans_);
}

Choice DerivedPlans::choose(const RunShape& shape) try {
  Lock lock(mutex_);
  const auto found = families_.find(shape.family());
  if (found == families_.end()) return {.traces = true};
  const std::shared_ptr<const Family> family = found->second.family;
  const bool is_settled = !is_young(*family);
  Choice choice{.traces = !is_settled || found->second.policy.wants_trace(true),
                .basis = is_settled ? Basis::settled : Basis::provisional};

  const auto recent = std::ranges::find(recent_, shape.identity(), &Recent::identity);
  if (recent != recent_.end()) {
    std::rotate(recent_.begin(), recent, recent + 1);
    choice.schedule = recent_.front().schedule;
    return choice;
  }
  lock.unlock();
  const std::optional<Family::Forecast> forecast = family->forecast(shape);
  if (!forecast) return {.traces = true};
  choice.schedule = lay_out(*forecast);
  remember(shape, choice.schedule);
  return choice;
} catch (const Error&) {
  return {.traces = true};  // The sizes are past the limits of any plan.
}

void DerivedPlans::remember(const RunShape& shape,
                            const std::shared_ptr<const Schedule>& schedule) {
  std::vector<std::shared_ptr<const Schedule>> dropped;  // Freed after the lock is released.
  const std::lock_guard guard(mutex_);
  recent_.insert(recent_.begin(), {shape.identity(), schedule});
  std::size_t steps = 0;
  for (const Recent& recent : recent_) steps += recent.schedule->steps.size();
  while (recent_.size() > max_recent_schedules || steps > max_recent_steps) {
    steps -= dropped.emplace_back(std::move(recent_.back().schedule))->steps.size();
    recent_.pop_back();
  }
}

std::optional<std::uint64_t> DerivedPlans::peak_bytes(const RunShape& shape) const {
  const std::shared_ptr<const Family> family = family_of(shape.family());
  return family ? family->peak_bytes(shape) : std::nullopt;
}

bool DerivedPlans::learn(const RunShape& shape, const RunReport& run) {
  const std::lock_guard guard(mutex_);
  describe_plan(largest_, *run.schedule);
  const auto found = families_.find(shape.family());
  if (found == families_.end()) return true;
  Entry& entry = found->second;
  const bool would_teach = entry.policy.judge(run);
  if (is_young(*entry.family)) return true;
  if (would_teach && run.traced && is_costly(*entry.family)) entry.policy.back_off();
  return would_teach;
}

std::shared_ptr<const Family> DerivedPlans::family_of(std::uint64_t key) const {
  const std::lock_guard guard(mutex_);
  const auto found = families_.find(key);
  return found != families_.end() ? found->second.family : nullptr;
}

void DerivedPlans::relearn(const PlanTable::Snapshot& traced) {
  std::map<std::uint64_t, Family::Samples> groups;
  for (const auto& schedule : traced.schedules) {
    const RunShape shape(schedule->plan.trace);
    if (!shape.has_dims()) continue;
    Family::Samples& group = groups[shape.family()];
    // A family's shapes must have equally many dimensions, and equal hashes do not prove that.
    if (group.empty() || RunShape(group[0]->plan.trace).dims().size() == shape.dims().size()) {
      group.push_back(schedule);
    }
  }
  std::map<std::uint64_t, Entry> learned;
  bool has_changed = false;
  for (auto& [key, samples] : groups) {
    std::shared_ptr<const Family>& family = learned[key].family = family_of(key);
    if (family && std::ranges::is_permutation(family->samples(), samples)) continue;
    family = std::make_shared<Family>(std::move(samples), family.get());
    has_changed = true;
  }

  // What is replaced moves to `learned` and `outdated`, and is freed after the lock.
  std::vector<Recent> outdated;
  const std::lock_guard guard(mutex_);
  if (traced.version < learned_version_) return;
  learned_version_ = traced.version;
  for (auto& [key, entry] : learned) {
    const auto earlier = families_.find(key);
    if (earlier != families_.end()) entry.policy = earlier->second.policy;
  }
  families_.swap(learned);
  if (has_changed) outdated.swap(recent_);
}

void DerivedPlans::describe(Stats& stats) const {
  const std::lock_guard guard(mutex_);
  if (largest_.arena_bytes <= stats.arena_bytes) return;
  stats.arena_bytes = largest_.arena_bytes;
  stats.bound_bytes = largest_.bound_bytes;
}

}  // namespace memplan::detail
