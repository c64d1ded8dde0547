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

DerivedPlans::Offer DerivedPlans::offer(const RunShape& shape) try {
  Lock lock(mutex_);
  auto found = families_.find(key_of(shape));
  const bool is_own = found != families_.end();
  // Another thread count changes few sizes, so its family serves until this one has its own.
  if (!is_own) found = families_.lower_bound({shape.family(), 0});
  if (found == families_.end() || found->first.first != shape.family()) return {};
  const Entry& entry = found->second;
  const bool is_settled = is_own && !is_young(*entry.family);
  Choice choice{.traces = !is_settled || entry.policy.wants_trace(true),
                .basis = is_settled ? Basis::settled : Basis::provisional};

  const auto recent = std::ranges::find(recent_, shape.identity(), &Recent::identity);
  if (recent != recent_.end()) {
    std::rotate(recent_.begin(), recent, recent + 1);
    choice.schedule = recent_.front().schedule;
    return {std::move(choice)};
  }
  const std::shared_ptr<const Family> family = entry.family;
  const bool may_tighten = is_own && entry.tightening.is_due();
  lock.unlock();

  std::optional<Family::Forecast> forecast = family->forecast(shape);
  if (!forecast) return {};
  choice.schedule = lay_out(*forecast);
  remember(shape, choice.schedule);
  if (!may_tighten || !is_loose(*choice.schedule)) forecast.reset();
  return {std::move(choice), std::move(forecast)};
} catch (const Error&) {
  return {};  // The sizes are past the limits of any plan.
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
  const std::shared_ptr<const Family> family = family_of(key_of(shape));
  return family ? family->peak_bytes(shape) : std::nullopt;
}

bool DerivedPlans::learn(const RunShape& shape, const RunReport& run) {
  const std::lock_guard guard(mutex_);
  describe_plan(largest_, *run.schedule);
  const auto found = families_.find(key_of(shape));
  if (found == families_.end()) return true;
  Entry& entry = found->second;
  entry.tightening.note_run(false);
  const bool would_teach = entry.policy.judge(run);
  if (is_young(*entry.family)) return true;
  if (would_teach && run.traced && is_costly(*entry.family)) entry.policy.back_off();
  return would_teach;
}

void DerivedPlans::note_tightening(const RunShape& shape, bool succeeded) {
  decltype(recent_) earlier;  // So that no plan is freed under the lock.
  const std::lock_guard guard(mutex_);
  if (succeeded) {
    earlier = recent_;
    std::erase_if(recent_, [&](const Recent& each) { return each.identity == shape.identity(); });
  }
  // A success backs off too: more arrangements than are kept would only replace each other.
  const auto found = families_.find(key_of(shape));
  if (found != families_.end()) found->second.tightening.back_off();
}

std::shared_ptr<const Family> DerivedPlans::family_of(const FamilyKey& key) const {
  const std::lock_guard guard(mutex_);
  const auto found = families_.find(key);
  return found != families_.end() ? found->second.family : nullptr;
}

void DerivedPlans::relearn(const PlanTable::Snapshot& traced) {
  std::map<FamilyKey, Family::Samples> groups;
  for (const auto& schedule : traced.schedules) {
    const RunShape shape(schedule->plan.trace);
    if (!shape.has_dims()) continue;
    Family::Samples& group = groups[key_of(shape)];
    // A family's shapes must have equally many dimensions, and equal hashes do not prove that.
    if (group.empty() || RunShape(group[0]->plan.trace).dims().size() == shape.dims().size()) {
      group.push_back(schedule);
    }
  }
  std::map<FamilyKey, Entry> learned;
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
    if (earlier != families_.end()) {
      entry = {entry.family, earlier->second.policy, earlier->second.tightening};
    }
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
