#include "core/plan_cache.h"

#include <algorithm>
#include <cmath>

#include "core/pool.h"
#include "core/thread_runs.h"
#include "core/totals.h"

// Choosing a plan for a run, and learning from the run. plan_cache_planning.cpp makes the plans.

namespace memplan::detail {
namespace {

// A full cache admits one in this many unknown classes, so that churn costs little.
constexpr std::uint64_t admission_interval = 16;

// Another class's plan is stretched by at most a factor of 4: its constant buffers stretch too.
constexpr int max_size_steps_up = 4;

// A model that has seen no more shapes than this gets plans that fit them exactly.
constexpr std::size_t max_fixed_shapes = 4;

// Sizes do not follow the element count exactly: padding and strides round them.
constexpr double headroom = 1 + 1.0 / 128;

void fit_to_request(RunSetup& setup) {
  const InputShape& traced = setup.schedule->plan.trace.shape;
  if (traced.sizes == setup.shape.sizes || traced.elements == 0 || setup.shape.elements == 0)
    return;
  setup.size_ratio =
      static_cast<double>(setup.shape.elements) / static_cast<double>(traced.elements);
  if (traced.elements != setup.shape.elements) setup.scale = Scale(setup.size_ratio * headroom);
}

}  // namespace

PlanCache::PlanCache(Options options, std::string libtorch, MakeOriginSource make_origin_source)
    : options_(std::move(options)),
      libtorch_(std::move(libtorch)),
      make_origin_source_(make_origin_source),
      log_(options_.log_level),
      pool_user_(options_) {}

bool PlanCache::note_shape(const InputShape& shape) {
  if (first_shapes_.size() <= max_fixed_shapes) first_shapes_.insert(shape.sizes);
  return first_shapes_.size() > max_fixed_shapes;
}

ShapeClass* PlanCache::find_or_admit(const ClassKey& key, bool must_admit, Notes& notes) {
  if (const auto found = classes_.find(key); found != classes_.end()) return &found->second;
  if (classes_.size() >= options_.max_plans) {
    const auto oldest = std::ranges::min_element(classes_, {}, [](const auto& entry) {
      return std::pair(entry.second.planning, entry.second.last_used);
    });
    if (!must_admit && (oldest->second.planning || ++refused_classes_ % admission_interval != 0)) {
      return nullptr;
    }
    if (oldest->second.schedule) {
      ++totals_.plans_abandoned;
      notes.info = "abandoned the least recently used plan: there are max_plans shape classes";
    }
    classes_.erase(oldest);
  }
  return &classes_[key];
}

std::shared_ptr<const Schedule> PlanCache::nearest_schedule(const ClassKey& key) const {
  const ShapeClass* nearest = nullptr;
  int least_distance = INT32_MAX;
  for (const auto& [other, shape_class] : classes_) {
    if (!shape_class.schedule) continue;
    // Without inputs, on either side, any plan is worth a try, and the largest first.
    int distance = 1000 - other.size_step;
    if (key.structure != 0 && other.structure != 0) {
      const int steps_up = key.size_step - other.size_step;
      if (other.structure != key.structure || steps_up > max_size_steps_up) continue;
      distance = 2 * std::abs(steps_up) + (other.unit_dims != key.unit_dims ? 5 : 0) +
                 (other.threads != key.threads ? 1 : 0);
    }
    if (distance < least_distance) {
      least_distance = distance;
      nearest = &shape_class;
    }
  }
  return nearest != nullptr ? nearest->schedule : nullptr;
}

std::shared_ptr<RunState> PlanCache::open(const InputShape& shape, int threads) noexcept try {
  for (const RunState* run = current_run(); run != nullptr; run = run->outer.get()) {
    if (run->owner() == this && !run->abandoned()) return nullptr;
  }
  Worker::instance().start();
  RunSetup setup{.owner = shared_from_this(),
                 .pool_budget = pool_user_.budget(),
                 .shape = shape,
                 .threads = threads};
  const ClassKey key = ClassKey::of(shape, threads);
  bool traced = false;
  bool ends_warm_up = false;
  Notes notes;
  {
    const std::lock_guard guard(mutex_);
    note_shape(shape);
    ShapeClass* const shape_class = find_or_admit(key, false, notes);
    if (shape_class != nullptr) {
      shape_class->last_used = ++clock_;
      setup.schedule = shape_class->schedule;
      traced = shape_class->should_trace();
    }
    if (!setup.schedule && (shape_class == nullptr || !shape_class->is_unsettled())) {
      setup.schedule = nearest_schedule(key);
    }
    ends_warm_up = setup.schedule && !std::exchange(has_replayed_, true) && totals_.runs > 0;
  }
  write(notes);
  // Unplanned runs left more pages than the arena needs, and small ones where it can have huge.
  if (ends_warm_up) Pool::instance().trim();
  if (setup.schedule) fit_to_request(setup);
  if (traced) {
    setup.recorder = std::make_unique<Recorder>(
        options_.max_trace_events, make_origin_source_ ? make_origin_source_() : nullptr);
  }
  return open_run(std::move(setup));
} catch (const std::exception&) {
  return nullptr;
}

void PlanCache::judge_plan(ShapeClass& shape_class, const Tally& tally, Notes& notes) {
  if (shape_class.unconfirmed && fits_poorly(tally)) {
    notes.warning = "abandoned a loaded plan: it was made for another model. Tracing replaces it";
  } else if (shape_class.unconfirmed = false; !shape_class.observe(tally)) {
    notes.info = "abandoned a plan: run after run, most bytes found no slot";
  } else {
    return;
  }
  shape_class.give_up();
  ++totals_.plans_abandoned;
}

void PlanCache::finish(const RunSetup& setup, const Tally& tally, RunOutcome outcome) {
  const ClassKey key = ClassKey::of(setup.shape, setup.threads);
  auto need = ShapeClass::Need::nothing;
  Notes notes;
  {
    const std::lock_guard guard(mutex_);
    add_run(totals_, setup, tally, outcome);
    if (tally.count_of(Deviation::arena_refused) > 0 && !std::exchange(warned_of_refusal_, true)) {
      notes.warning = "the system refused an arena. Such runs use the ordinary allocator";
    }
    if (std::exchange(awaiting_first_run_, false) && !setup.schedule) {
      notes.warning = "no loaded plan was made for inputs like these. Tracing makes one";
    }
    const auto found = classes_.find(key);
    if (found != classes_.end() && !outcome.completed) {
      if (setup.recorder) found->second.note_failed_trace();
    } else if (found != classes_.end()) {
      ShapeClass& shape_class = found->second;
      if (outcome.replayed && setup.schedule == shape_class.schedule) {
        judge_plan(shape_class, tally, notes);
      } else if (setup.schedule && setup.schedule == shape_class.schedule &&
                 setup.schedule->arena_bytes > pool_user_.budget()) {
        notes.info = "abandoned a plan: its arena is larger than pool_budget";
        shape_class.unconfirmed = false;
        shape_class.give_up();
        ++totals_.plans_abandoned;
      }
      if (setup.recorder && !outcome.trace) {
        shape_class.back_off();
        if (!std::exchange(warned_of_length_, true)) {
          notes.warning = "a run is not planned: it passed max_trace_events, or the heap ran out";
        }
      } else if (outcome.trace && is_worth_planning(shape_class, tally, outcome)) {
        need = shape_class.need();
        shape_class.planning = true;
        shape_class.back_off();
      }
    }
  }
  if (need != ShapeClass::Need::nothing) {
    outcome.trace->shape = setup.shape;
    plan_in_background(key, *std::move(outcome.trace), need);
  }
  write(notes);
}

void PlanCache::write(const Notes& notes) const {
  if (!notes.info.empty()) log_.info(notes.info);
  if (!notes.warning.empty()) log_.warn(notes.warning);
}

std::vector<Plan> PlanCache::plans() const {
  std::vector<std::shared_ptr<const Schedule>> schedules;
  {
    const std::lock_guard guard(mutex_);
    for (const auto& [key, shape_class] : classes_) {
      if (shape_class.schedule) schedules.push_back(shape_class.schedule);
    }
  }
  std::vector<Plan> plans;
  plans.reserve(schedules.size());
  for (const auto& schedule : schedules) plans.push_back(schedule->plan);
  return plans;
}

Stats PlanCache::stats() const {
  std::unique_lock<std::mutex> lock(mutex_);
  Stats stats = totals_;
  for (const auto& [key, shape_class] : classes_) {
    if (shape_class.schedule) add_plan(stats, *shape_class.schedule);
  }
  lock.unlock();
  add_pool(stats);
  return stats;
}

}  // namespace memplan::detail
