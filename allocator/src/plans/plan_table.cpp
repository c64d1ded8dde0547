#include "plans/plan_table.h"

#include <algorithm>

#include "plans/stand_in.h"

namespace memplan::detail {
namespace {

// A full table admits one in this many unknown classes, so that churn costs little.
constexpr std::uint64_t admission_interval = 16;

// A warm-up's shapes may all come before the first is planned. More would only repeat them.
constexpr std::ptrdiff_t max_classes_planning = 16;

bool is_planning(const std::pair<const ClassKey, ShapeClass>& entry) {
  return entry.second.state() == ShapeClass::State::planning;
}

bool was_traced_for(const RunShape& request, const ClassKey& key, const Schedule& schedule) {
  const InputShape& traced = schedule.plan.trace.shape;
  return key.shape != 0 || (traced.sizes == request.digest.sizes &&
                            (traced.tensors.empty() ||
                             RunShape(schedule.plan.trace).identity() == request.identity()));
}

}  // namespace

struct PlanTable::Afterwards {
  ~Afterwards() try {
    if (about == nullptr) return;
    const std::string text =
        about + (" for " + to_string(dropped->plan.trace.shape) + ": ") + cause;
    is_warning ? log.warn(text) : log.info(text);
  } catch (const std::bad_alloc&) {
    return;
  }

  void tell(const char* its_about, const char* its_cause) {
    about = its_about;
    cause = its_cause;
  }

  const Log& log;
  std::shared_ptr<const Schedule> dropped;  // Freeing a large one may unmap memory.
  const char* about = nullptr;
  const char* cause = nullptr;
  bool is_warning = false;
};

PlanTable::PlanTable(const Options& options, std::uint64_t pool_budget)
    : max_plans_(options.max_plans),
      pool_budget_(pool_budget),
      log_(options),
      // A trace may have been on its way to the builder. If it had arrived, its plan still comes.
      mutex_([this] {
        for (auto& [key, shape_class] : classes_) shape_class.fail_planning();
      }) {}

std::optional<ClassKey> PlanTable::class_of(const RunShape& request) const {
  if (const ClassKey key = ClassKey::of_shape(request); classes_.contains(key)) return key;
  const ClassKey band = ClassKey::of_band(request);
  const auto found = classes_.find(band);
  if (found == classes_.end()) return {};
  // A plan from a version 1 file only stands in for other shapes, so that they are learned.
  const Schedule* const schedule = found->second.schedule().get();
  const bool is_older =
      schedule != nullptr && request.has_dims() && schedule->plan.trace.shape.tensors.empty();
  return !is_older || was_traced_for(request, band, *schedule) ? std::optional(band) : std::nullopt;
}

std::optional<PlanTable::Choice> PlanTable::choose(const RunShape& request) {
  const std::lock_guard guard(mutex_);
  const std::optional<ClassKey> key = class_of(request);
  if (!key) return {};
  ShapeClass& shape_class = classes_.at(*key);
  shape_class.last_used = ++clock_;
  return Choice{shape_class.schedule(), shape_class.should_trace(),
                !shape_class.schedule() && shape_class.state() != ShapeClass::State::unsettled};
}

bool PlanTable::admits_trace() {
  const std::lock_guard guard(mutex_);
  if (std::ranges::count_if(classes_, is_planning) >= max_classes_planning) return false;
  return classes_.size() < max_plans_ || ++refused_classes_ % admission_interval == 0;
}

bool PlanTable::is_full() const {
  const std::lock_guard guard(mutex_);
  return classes_.size() >= max_plans_;
}

std::shared_ptr<const Schedule> PlanTable::stand_in_for(const RunShape& request) const {
  std::shared_ptr<const Schedule> nearest;
  double least_distance = HUGE_VAL;
  for (const auto& schedule : schedules()) {
    const auto distance = distance_between(request, RunShape(schedule->plan.trace));
    if (!distance || *distance >= least_distance) continue;
    least_distance = *distance;
    nearest = schedule;
  }
  return nearest;
}

void PlanTable::drop(Classes::iterator entry, Afterwards& afterwards) {
  if (entry->second.schedule()) {
    afterwards.dropped = entry->second.schedule();
    ++abandoned_;
  }
  classes_.erase(entry);
}

ShapeClass& PlanTable::find_or_admit(const ClassKey& key, Afterwards& afterwards) {
  if (!classes_.contains(key) && classes_.size() >= max_plans_) {
    const auto oldest = std::ranges::min_element(classes_, {}, [](const auto& entry) {
      return std::pair(is_planning(entry), entry.second.last_used);
    });
    if (oldest->second.schedule()) {
      describe_plan(largest_evicted_, *oldest->second.schedule());
      afterwards.tell("abandoned the least recently used plan",
                      "there are max_plans shape classes");
    }
    drop(oldest, afterwards);
  }
  ShapeClass& shape_class = classes_[key];
  shape_class.last_used = ++clock_;
  return shape_class;
}

void PlanTable::judge_plan(ShapeClass& shape_class, const RunReport& run, Afterwards& afterwards) {
  switch (shape_class.observe(run, pool_budget_)) {
    case ShapeClass::Verdict::kept:
      return;
    case ShapeClass::Verdict::foreign:
      afterwards.tell("abandoned a loaded plan",
                      "it was made for another model. Tracing replaces it");
      afterwards.is_warning = true;
      break;
    case ShapeClass::Verdict::useless:
      afterwards.tell("abandoned a plan", "run after run, most bytes found no slot");
      break;
    case ShapeClass::Verdict::too_large:
      afterwards.tell("abandoned a plan", "pool_budget or the system has no room for its arena");
      break;
  }
  afterwards.dropped = run.schedule;
  ++abandoned_;
}

std::vector<PlanningJob> PlanTable::begin_planning(const std::optional<ClassKey>& own, Trace trace,
                                                   Afterwards& afterwards) {
  std::vector<Trace> traces;
  if (first_traces_) {
    traces = first_traces_->settle(std::move(trace));
    if (!traces.empty()) first_traces_.reset();
  } else {
    traces.push_back(std::move(trace));
  }
  std::vector<PlanningJob> jobs;
  jobs.reserve(traces.size());
  for (Trace& each : traces) {
    const bool is_latest = &each == traces.data();
    const ClassKey key = own && is_latest ? *own : ClassKey::of(each);
    if (!is_latest && classes_.size() >= max_plans_) break;
    ShapeClass* shape_class = nullptr;
    try {
      shape_class = &find_or_admit(key, afterwards);
    } catch (const std::bad_alloc&) {
      break;  // The jobs so far must not be lost.
    }
    if (shape_class->state() == ShapeClass::State::planning) continue;
    jobs.push_back({key, std::move(each), shape_class->state()});
    shape_class->begin_planning();
  }
  return jobs;
}

std::vector<PlanningJob> PlanTable::learn(const RunShape& request, RunReport& run,
                                          bool deserves_class) {
  Afterwards afterwards{log_};
  Lock lock(mutex_);
  if (std::exchange(awaiting_first_run_, false) && !run.schedule) {
    const Unlocked unlocked(lock);
    log_.warn("no loaded plan was made for inputs like " + to_string(request.shape()) +
              ". Tracing makes one");
  }
  const std::optional<ClassKey> key = class_of(request);
  ShapeClass* const own = key ? &classes_.at(*key) : nullptr;
  if (own != nullptr && run.completed && run.schedule && run.schedule == own->schedule()) {
    if (was_traced_for(request, *key, *run.schedule)) own->worst_case.note_run(run);
    judge_plan(*own, run, afterwards);
  }
  if (!run.traced) return {};
  if (!run.completed || !run.trace) {
    // A band, so that the wait covers the other shapes that would fare no better.
    find_or_admit(key.value_or(ClassKey::of_band(request)), afterwards)
        .note_lost_trace(!run.completed);
    return {};
  }
  if (own != nullptr ? !own->would_gain_from(run) : !deserves_class) return {};
  return begin_planning(key, *std::move(run.trace), afterwards);
}

bool PlanTable::adopt(const ClassKey& asking, std::shared_ptr<const Schedule> schedule,
                      bool from_outside) {
  const ClassKey key = ClassKey::of(schedule->plan.trace);
  Afterwards afterwards{log_};
  const std::lock_guard guard(mutex_);
  if (const auto found = classes_.find(asking); asking != key && found != classes_.end()) {
    drop(found, afterwards);
  }
  ShapeClass& shape_class = find_or_admit(key, afterwards);
  if (shape_class.schedule()) {
    afterwards.dropped = shape_class.schedule();
    ++abandoned_;
  }
  shape_class.adopt(std::move(schedule), from_outside);
  awaiting_first_run_ |= from_outside;
  first_traces_.reset();
  return ++adopted_ == 1;
}

void PlanTable::fail_planning(const ClassKey& key) {
  const std::lock_guard guard(mutex_);
  if (const auto found = classes_.find(key); found != classes_.end()) found->second.fail_planning();
}

std::optional<std::uint64_t> PlanTable::worst_case_of(const RunShape& request) const {
  const std::lock_guard guard(mutex_);
  const std::optional<ClassKey> key = class_of(request);
  if (!key) return {};
  const ShapeClass& shape_class = classes_.at(*key);
  if (!shape_class.schedule() || !was_traced_for(request, *key, *shape_class.schedule())) return {};
  return shape_class.worst_case.with_margin();
}

std::vector<Precedent> PlanTable::precedents_for(const RunShape& request) const {
  std::vector<Precedent> precedents;
  const std::lock_guard guard(mutex_);
  for (const auto& [key, shape_class] : classes_) {
    const Schedule* const schedule = shape_class.schedule().get();
    if (schedule != nullptr && shape_class.worst_case.varies() &&
        RunShape(schedule->plan.trace).family() == request.family()) {
      precedents.push_back({shape_class.worst_case.bytes(), schedule->peak_bytes});
    }
  }
  return precedents;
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

std::vector<Plan> PlanTable::plans() const {
  Lock lock(mutex_);
  const Classes classes = classes_;
  lock.unlock();
  std::vector<Plan> plans;
  for (const auto& [key, shape_class] : classes) {
    if (!shape_class.schedule()) continue;
    Trace& trace = plans.emplace_back(shape_class.schedule()->plan).trace;
    if (shape_class.worst_case.varies()) trace.worst_bytes = shape_class.worst_case.bytes();
  }
  std::ranges::stable_sort(plans, {}, [](const Plan& plan) {
    return std::pair(plan.trace.shape.structure, plan.trace.shape.elements);
  });
  return plans;
}

void PlanTable::describe(Stats& stats) const {
  const std::lock_guard guard(mutex_);
  stats.plans_adopted = adopted_;
  stats.plans_abandoned = abandoned_;
  stats.arena_bytes = largest_evicted_.arena_bytes;
  stats.bound_bytes = largest_evicted_.bound_bytes;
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
