#include "plans/plan_table.h"

#include <algorithm>

#include "plans/merge_traces.h"

namespace memplan::detail {
namespace {

// A full table admits one in this many unknown classes, so that churn costs little.
constexpr std::uint64_t admission_interval = 16;

// Another class's plan is stretched by at most a factor of 4: its constant buffers stretch too.
constexpr int max_size_steps_up = 4;

// How far apart two classes are. Other strides or unit sizes change which operators copy, and that
// counts for more than a doubling in size.
constexpr int distance_of_size_step = 2;
constexpr int distance_of_other_unit_dims = 5;
constexpr int distance_of_other_threads = 1;
constexpr int distance_without_inputs = 1000;

// A model that has seen no more shapes than this gets plans that fit them exactly.
constexpr std::size_t max_fixed_shapes = 4;

// After this many traces that all differ, the next is planned anyway.
constexpr std::size_t max_first_traces = 4;

std::optional<int> distance_between(const ClassKey& request, const ClassKey& plan) {
  // Without inputs, on either side, any plan is worth a try, and the largest first.
  if (request.structure == 0 || plan.structure == 0) {
    return distance_without_inputs - plan.size_step;
  }
  const int steps_up = request.size_step - plan.size_step;
  if (plan.structure != request.structure || steps_up > max_size_steps_up) return {};
  return distance_of_size_step * std::abs(steps_up) +
         (plan.unit_dims != request.unit_dims ? distance_of_other_unit_dims : 0) +
         (plan.threads != request.threads ? distance_of_other_threads : 0);
}

}  // namespace

struct PlanTable::Afterwards {
  ~Afterwards() {
    if (info != nullptr) log.info(info);
    if (warning != nullptr) log.warn(warning);
  }

  const Log& log;
  const char* info = nullptr;
  const char* warning = nullptr;
  std::shared_ptr<const Schedule> dropped;  // Freeing a large one may unmap memory.
};

PlanTable::PlanTable(const Options& options, std::uint64_t pool_budget)
    : max_plans_(options.max_plans),
      pool_budget_(pool_budget),
      log_(options.log_level),
      // A trace may have been on its way to the builder. If it had arrived, its plan still comes.
      mutex_([this] {
        for (auto& [key, shape_class] : classes_) shape_class.fail_planning();
      }) {}

bool PlanTable::note_shape(const InputShape& shape) {
  if (first_shapes_.size() <= max_fixed_shapes) first_shapes_.insert(shape.sizes);
  return first_shapes_.size() > max_fixed_shapes;
}

bool PlanTable::shapes_vary(const InputShape& shape) {
  const std::lock_guard guard(mutex_);
  return note_shape(shape);
}

ShapeClass* PlanTable::find_or_admit(const ClassKey& key, bool must_admit, Afterwards& afterwards) {
  if (const auto found = classes_.find(key); found != classes_.end()) return &found->second;
  if (classes_.size() >= max_plans_) {
    const auto is_planning = [](const auto& entry) {
      return entry.second.state() == ShapeClass::State::planning;
    };
    const auto oldest = std::ranges::min_element(classes_, {}, [&](const auto& entry) {
      return std::pair(is_planning(entry), entry.second.last_used);
    });
    if (!must_admit && (is_planning(*oldest) || ++refused_classes_ % admission_interval != 0)) {
      return nullptr;
    }
    afterwards.dropped = oldest->second.schedule();
    if (afterwards.dropped) {
      ++abandoned_;
      afterwards.info = "abandoned the least recently used plan: there are max_plans shape classes";
    }
    classes_.erase(oldest);
  }
  return &classes_[key];
}

std::shared_ptr<const Schedule> PlanTable::nearest_schedule(const ClassKey& key) const {
  const ShapeClass* nearest = nullptr;
  int least_distance = INT32_MAX;
  for (const auto& [other, shape_class] : classes_) {
    const auto distance = shape_class.schedule() ? distance_between(key, other) : std::nullopt;
    if (!distance || *distance >= least_distance) continue;
    least_distance = *distance;
    nearest = &shape_class;
  }
  return nearest != nullptr ? nearest->schedule() : nullptr;
}

PlanTable::Choice PlanTable::choose(const InputShape& shape, int threads) {
  const ClassKey key = ClassKey::of(shape, threads);
  Afterwards afterwards{log_};
  const std::lock_guard guard(mutex_);
  note_shape(shape);
  ShapeClass* const shape_class = find_or_admit(key, false, afterwards);
  if (shape_class == nullptr) return {nearest_schedule(key)};
  shape_class->last_used = ++clock_;
  const bool borrows =
      !shape_class->schedule() && shape_class->state() != ShapeClass::State::unsettled;
  return {borrows ? nearest_schedule(key) : shape_class->schedule(), shape_class->should_trace()};
}

void PlanTable::judge_plan(ShapeClass& shape_class, const RunReport& run, Afterwards& afterwards) {
  switch (shape_class.observe(run, pool_budget_)) {
    case ShapeClass::Verdict::kept:
      return;
    case ShapeClass::Verdict::foreign:
      afterwards.warning =
          "abandoned a loaded plan: it was made for another model. Tracing replaces it";
      break;
    case ShapeClass::Verdict::useless:
      afterwards.info = "abandoned a plan: run after run, most bytes found no slot";
      break;
    case ShapeClass::Verdict::too_large:
      afterwards.info = "abandoned a plan: pool_budget or the system has no room for its arena";
      break;
  }
  ++abandoned_;
}

// A model's first runs differ from the rest, so its first plan waits for two that agree.
bool PlanTable::has_settled(const Trace& trace) {
  if (adopted_ > 0 || first_orders_.size() >= max_first_traces) return true;
  const std::uint64_t order = order_hash(trace);
  if (std::ranges::count(first_orders_, order) > 0) return true;
  first_orders_.push_back(order);
  return false;
}

std::optional<ShapeClass::State> PlanTable::learn(const ClassKey& key, const RunReport& run) {
  Afterwards afterwards{log_};
  const std::lock_guard guard(mutex_);
  if (std::exchange(awaiting_first_run_, false) && !run.schedule) {
    afterwards.warning = "no loaded plan was made for inputs like these. Tracing makes one";
  }
  const auto found = classes_.find(key);
  if (found == classes_.end()) return {};
  ShapeClass& shape_class = found->second;
  if (run.completed && run.schedule && run.schedule == shape_class.schedule()) {
    judge_plan(shape_class, run, afterwards);
  }
  if (!run.traced) return {};
  if (!run.completed || !run.trace) {
    shape_class.note_lost_trace(!run.completed);
    return {};
  }
  if (!shape_class.would_gain_from(run) || !has_settled(*run.trace)) return {};
  const ShapeClass::State asking = shape_class.state();
  shape_class.begin_planning();
  return asking;
}

bool PlanTable::adopt(const ClassKey& key, std::shared_ptr<const Schedule> schedule,
                      bool from_outside) {
  Afterwards afterwards{log_};
  const std::lock_guard guard(mutex_);
  ShapeClass& shape_class = *find_or_admit(key, true, afterwards);
  if (shape_class.schedule()) {
    afterwards.dropped = shape_class.schedule();
    ++abandoned_;
  }
  shape_class.adopt(std::move(schedule), from_outside);
  shape_class.last_used = ++clock_;
  awaiting_first_run_ |= from_outside;
  return ++adopted_ == 1;
}

void PlanTable::fail_planning(const ClassKey& key) {
  const std::lock_guard guard(mutex_);
  if (const auto found = classes_.find(key); found != classes_.end()) found->second.fail_planning();
}

std::shared_ptr<const Schedule> PlanTable::schedule_of(const ClassKey& key) const {
  const std::lock_guard guard(mutex_);
  const auto found = classes_.find(key);
  return found != classes_.end() ? found->second.schedule() : nullptr;
}

std::vector<std::shared_ptr<const Schedule>> PlanTable::schedules() const {
  std::vector<std::shared_ptr<const Schedule>> schedules;
  const std::lock_guard guard(mutex_);
  for (const auto& [key, shape_class] : classes_) {
    if (shape_class.schedule()) schedules.push_back(shape_class.schedule());
  }
  return schedules;
}

void PlanTable::describe(Stats& stats) const {
  const std::lock_guard guard(mutex_);
  stats.plans_adopted = adopted_;
  stats.plans_abandoned = abandoned_;
  for (const auto& [key, shape_class] : classes_) {
    if (shape_class.schedule()) describe_plan(stats, *shape_class.schedule());
  }
}

void describe_plan(Stats& stats, const Schedule& schedule) {
  ++stats.plans;
  if (schedule.arena_bytes <= stats.arena_bytes) return;
  stats.arena_bytes = schedule.arena_bytes;
  stats.bound_bytes = schedule.bound_bytes;
}

}  // namespace memplan::detail
