#include <algorithm>

#include "core/merge_traces.h"
#include "core/plan_cache.h"
#include "memplan/suite.h"

// Turning traces into adopted plans. plan_cache.cpp hands the plans to runs.

namespace memplan::detail {
namespace {

using Need = ShapeClass::Need;

// After this many traces that all differ, the next is planned anyway.
constexpr std::size_t max_first_traces = 4;

std::string_view reason_for(Need need) {
  switch (need) {
    case Need::better_plan:
      return "runs deviated from the earlier one";
    case Need::smaller_plan:
      return "runs used little of the earlier one";
    default:
      return "its shape class had none";
  }
}

}  // namespace

bool PlanCache::is_worth_planning(ShapeClass& shape_class, const Tally& tally,
                                  const RunOutcome& outcome) {
  if (shape_class.planning || shape_class.need() == Need::nothing) return false;
  if (shape_class.need() == Need::better_plan && outcome.replayed && tally.deviations == 0 &&
      tally.unplanned_bytes == 0) {
    return false;
  }
  // A model's first runs differ from the rest, so its first plan waits for two that agree.
  if (totals_.plans_adopted > 0 || first_orders_.size() >= max_first_traces) return true;
  const std::uint64_t order = order_hash(*outcome.trace);
  if (std::ranges::count(first_orders_, order) > 0) return true;
  first_orders_.push_back(order);
  return false;
}

void PlanCache::plan_in_background(const ClassKey& key, Trace trace, Need need) {
  try {
    trace.environment = {libtorch_, key.threads};
    Worker::instance().submit(this, [self = shared_from_this(), key, trace = std::move(trace),
                                     need] {
      try {
        self->plan(key, trace, need);
      } catch (const std::exception& error) {
        self->stop_planning(key);
        self->log_.warn(std::string("planning failed, and is tried again later: ") + error.what());
      } catch (...) {
        self->stop_planning(key);
      }
    });
  } catch (const std::bad_alloc&) {
    stop_planning(key);
  }
}

void PlanCache::stop_planning(const ClassKey& key) {
  const std::lock_guard guard(mutex_);
  if (const auto found = classes_.find(key); found != classes_.end())
    found->second.planning = false;
}

void PlanCache::fit_to_class(const ClassKey& key, Trace& trace) {
  TracedSizes own{key.size_step, {}};
  for (const Allocation& allocation : trace.allocations) own.sizes.push_back(allocation.size);
  std::vector<std::uint64_t> other_sizes;
  {
    const std::lock_guard guard(mutex_);
    if (last_sizes_[0].size_step != key.size_step) std::swap(last_sizes_[0], last_sizes_[1]);
    last_sizes_[0] = std::move(own);
    if (!note_shape(trace.shape)) return;
    other_sizes = last_sizes_[1].sizes;
  }
  // A size that a request of another class also had is taken to be constant.
  std::ranges::sort(other_sizes);
  if (!other_sizes.empty()) shrink_to(trace, key.least_elements(), other_sizes);
  pad_for_other_shapes(trace);
}

void PlanCache::plan(const ClassKey& key, Trace trace, Need need) {
  std::shared_ptr<const Schedule> earlier;
  {
    const std::lock_guard guard(mutex_);
    const auto found = classes_.find(key);
    if (found != classes_.end() && need != Need::smaller_plan) earlier = found->second.schedule;
  }
  fit_to_class(key, trace);
  if (earlier)
    trace = merge_traces(earlier->plan.trace, std::move(trace), options_.max_trace_events);

  const std::stop_callback at_exit(Worker::instance().exit_token(), [this] { cancel_planning(); });
  PlanOptions plan_options;
  plan_options.strategy = options_.strategy;
  plan_options.stop = cancelled_.get_token();
  Offsets offsets;
  try {
    if (!cancelled_.stop_requested())
      offsets = plan_buffers(buffers_of(trace), plan_options).offsets;
  } catch (const std::exception&) {
    if (!cancelled_.stop_requested()) throw;
  }
  if (cancelled_.stop_requested()) return;
  adopt(key, std::make_shared<Schedule>(Plan{std::move(trace), std::move(offsets)}),
        reason_for(earlier ? Need::better_plan : need), false);
}

void PlanCache::adopt(const ClassKey& key, std::shared_ptr<const Schedule> schedule,
                      std::string_view why, bool from_outside) {
  const std::string message = "adopted a plan, as " + std::string(why) + ": " +
                              std::to_string(schedule->slots.size()) + " allocations, arena " +
                              std::to_string(schedule->arena_bytes) + " bytes, bound " +
                              std::to_string(schedule->bound_bytes);
  Notes notes;
  {
    const std::lock_guard guard(mutex_);
    ShapeClass& shape_class = *find_or_admit(key, true, notes);
    totals_.plans_abandoned += shape_class.schedule ? 1 : 0;
    ++totals_.plans_adopted;
    shape_class.adopt(std::move(schedule));
    shape_class.last_used = ++clock_;
    shape_class.planning = false;
    shape_class.unconfirmed = from_outside;
    awaiting_first_run_ |= from_outside;
  }
  write(notes);
  log_.info(message);
}

void PlanCache::add_schedule(std::shared_ptr<const Schedule> schedule) {
  const Trace& trace = schedule->plan.trace;
  const ClassKey key = ClassKey::of(trace.shape, trace.environment.threads);
  adopt(key, std::move(schedule), "it was loaded", true);
}

void PlanCache::add_trace(Trace trace) {
  validate_trace(trace);
  const ClassKey key = ClassKey::of(trace.shape, trace.environment.threads);
  plan(key, std::move(trace), Need::first_plan);
}

}  // namespace memplan::detail
