#include "plans/plan_table.h"

#include <algorithm>

namespace memplan::detail {
namespace {

// A full table traces one in this many runs that have no class, so that churn costs little. It is
// a prime, so that shapes which take turns all get theirs.
constexpr std::uint64_t admission_interval = 17;

// A whole warm-up may pass before its first trace is planned. More traces than this would teach
// nothing that those do not.
constexpr std::ptrdiff_t max_classes_planning = 16;

bool is_planning(const std::pair<const ClassKey, ShapeClass>& entry) {
  return entry.second.is_planning();
}

bool was_traced_for(const RunShape& shape, const ClassKey& key, const Schedule& schedule) {
  const InputShape& traced = schedule.plan.trace.shape;
  return key.identity != 0 ||
         (traced.sizes == shape.digest.sizes &&
          (traced.tensors.empty() || RunShape(schedule.plan.trace).identity() == shape.identity()));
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
      // fork() may catch a job before it is submitted, and the child must not wait for that plan.
      mutex_(this, [this] {
        for (auto& [key, shape_class] : classes_) shape_class.fail_planning();
      }) {}

std::optional<ClassKey> PlanTable::class_of(const RunShape& shape) const {
  if (const ClassKey key = ClassKey::of_shape(shape); classes_.contains(key)) return key;
  const ClassKey band = ClassKey::of_band(shape);
  const auto found = classes_.find(band);
  if (found == classes_.end()) return {};
  // A version 1 plan has no dimensions to learn from, so other shapes in its band get classes of
  // their own.
  const Schedule* const schedule = found->second.schedule().get();
  const bool is_version_1 =
      schedule != nullptr && shape.has_dims() && schedule->plan.trace.shape.tensors.empty();
  return !is_version_1 || was_traced_for(shape, band, *schedule) ? std::optional(band)
                                                                 : std::nullopt;
}

std::optional<Choice> PlanTable::choose(const RunShape& shape) {
  const std::lock_guard guard(mutex_);
  const std::optional<ClassKey> key = class_of(shape);
  if (!key) return {};
  ShapeClass& shape_class = classes_.at(*key);
  shape_class.last_used = ++clock_;
  return shape_class.choose();
}

bool PlanTable::admits_class() const {
  const std::lock_guard guard(mutex_);
  if (std::ranges::count_if(classes_, is_planning) >= max_classes_planning) return false;
  return classes_.size() < max_plans_ || (runs_without_class_ + 1) % admission_interval == 0;
}

bool PlanTable::is_full() const {
  const std::lock_guard guard(mutex_);
  return classes_.size() >= max_plans_;
}

std::shared_ptr<const Schedule> PlanTable::traced_for(const RunShape& shape) const {
  const std::lock_guard guard(mutex_);
  const std::optional<ClassKey> key = class_of(shape);
  if (!key) return {};
  const std::shared_ptr<const Schedule>& schedule = classes_.at(*key).schedule();
  return schedule && was_traced_for(shape, *key, *schedule) ? schedule : nullptr;
}

// A version 1 plan was made for a whole band. Where the run or a plan has no inputs, nothing tells
// the plans apart, and the largest is the likeliest to hold the run.
std::shared_ptr<const Schedule> PlanTable::stand_in_for(const RunShape& shape) const {
  const ClassKey band = ClassKey::of_band(shape);
  std::shared_ptr<const Schedule> largest;
  const std::lock_guard guard(mutex_);
  for (const auto& [key, shape_class] : classes_) {
    const std::shared_ptr<const Schedule>& schedule = shape_class.schedule();
    if (!schedule) continue;
    if (key == band) return schedule;
    const bool lacks_inputs = band.structure == 0 || schedule->plan.trace.shape.structure == 0;
    if (lacks_inputs && (!largest || schedule->arena_bytes > largest->arena_bytes)) {
      largest = schedule;
    }
  }
  return largest;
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

void PlanTable::note_verdict(ShapeClass::Verdict verdict, const RunReport& run,
                             Afterwards& afterwards) {
  switch (verdict) {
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
    if (shape_class->is_planning()) continue;
    jobs.push_back({key, std::move(each), shape_class->begin_planning()});
  }
  return jobs;
}

std::vector<PlanningJob> PlanTable::learn(const RunShape& shape, RunReport& run,
                                          bool deserves_class) {
  Afterwards afterwards{log_};
  Lock lock(mutex_);
  if (std::exchange(awaiting_first_run_, false) && !run.schedule) {
    const Unlocked unlocked(lock);
    log_.warn("no loaded plan was made for inputs like " + to_string(shape.shape()) +
              ". Tracing makes one");
  }
  const std::optional<ClassKey> key = class_of(shape);
  bool is_worth_planning = deserves_class;
  if (key) {
    const ShapeClass::Outcome outcome = classes_.at(*key).learn(run, pool_budget_);
    note_verdict(outcome.verdict, run, afterwards);
    is_worth_planning = outcome.is_worth_planning;
  } else {
    ++runs_without_class_;
  }
  if (!run.traced) return {};
  if (!run.completed || !run.trace) {
    // The class is a band, so that similar shapes, which would fare no better, also back off.
    find_or_admit(key.value_or(ClassKey::of_band(shape)), afterwards).note_lost_trace(run);
    return {};
  }
  if (!is_worth_planning) return {};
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

std::shared_ptr<const Schedule> PlanTable::schedule_of(const ClassKey& key) const {
  const std::lock_guard guard(mutex_);
  const auto found = classes_.find(key);
  return found != classes_.end() ? found->second.schedule() : nullptr;
}

PlanTable::Snapshot PlanTable::snapshot() const {
  const std::lock_guard guard(mutex_);
  Snapshot snapshot{.version = adopted_ + abandoned_};
  for (const auto& [key, shape_class] : classes_) {
    if (shape_class.schedule()) snapshot.schedules.push_back(shape_class.schedule());
  }
  return snapshot;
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
