#include "core/shape_class.h"

#include <algorithm>
#include <cmath>

namespace memplan::detail {
namespace {

constexpr std::uint32_t max_backoff = 4096;
constexpr std::uint32_t lasting_deviation_runs = 3;
constexpr std::uint32_t runs_to_give_up = 16;
constexpr std::uint32_t tolerated_failed_traces = 16;
constexpr std::uint32_t runs_to_shrink = 64;
constexpr std::uint32_t clean_runs_to_forgive = 64;

// One run that leaves more than 1 in this many bytes unplanned is reason enough to trace.
constexpr std::uint64_t tolerated_unplanned_share = 50;

void count_if(bool condition, std::uint32_t& runs) {
  runs = condition ? runs + 1 : 0;
}

}  // namespace

ClassKey ClassKey::of(const InputShape& shape, int threads) {
  const double doublings = std::log2(static_cast<double>(shape.elements) + 1);
  return {shape.structure, shape.unit_dims, static_cast<int>(2 * doublings), threads};
}

std::uint64_t ClassKey::least_elements() const {
  return static_cast<std::uint64_t>(std::exp2(size_step / 2.0));
}

bool fits_poorly(const Tally& tally) {
  return tally.planned_bytes - tally.borrowed_bytes < tally.unplanned_bytes + tally.borrowed_bytes;
}

bool ShapeClass::should_trace() {
  if (runs_until_trace_ > 0) {
    --runs_until_trace_;
    return false;
  }
  return need_ != Need::nothing && !planning;
}

bool ShapeClass::observe(const Tally& tally) {
  const std::uint64_t bytes = tally.planned_bytes + tally.unplanned_bytes;
  const bool deviated = tally.deviations > 0 || tally.unplanned_bytes > 0;
  count_if(!deviated, clean_runs_);
  count_if(deviated, deviating_runs_);
  count_if(tally.planned_bytes < tally.unplanned_bytes, poor_runs_);
  count_if(schedule->visits.empty() && bytes < schedule->slot_bytes / 4, small_runs_);

  if (small_runs_ >= runs_to_shrink) {
    need_ = Need::smaller_plan;
  } else if (deviating_runs_ >= lasting_deviation_runs || tally.count_of(Deviation::escaped) > 0 ||
             tally.unplanned_bytes > bytes / tolerated_unplanned_share) {
    need_ = Need::better_plan;
  } else if (clean_runs_ >= lasting_deviation_runs) {
    need_ = Need::nothing;
  }
  if (clean_runs_ > 0 && clean_runs_ % clean_runs_to_forgive == 0) {
    backoff_ = std::max(backoff_ / 2, 1U);
    runs_until_trace_ = std::min(runs_until_trace_, backoff_);
  }
  return poor_runs_ < runs_to_give_up;
}

void ShapeClass::back_off() {
  runs_until_trace_ = backoff_;
  backoff_ = std::min(2 * backoff_, max_backoff);
}

void ShapeClass::note_failed_trace() {
  if (++failed_traces_ > tolerated_failed_traces) back_off();
}

void ShapeClass::adopt(std::shared_ptr<const Schedule> adopted) {
  schedule = std::move(adopted);
  need_ = Need::nothing;
  unsettled_ = unconfirmed = false;
  deviating_runs_ = small_runs_ = failed_traces_ = 0;
}

void ShapeClass::give_up() {
  unsettled_ = !unconfirmed;
  if (unsettled_) back_off();
  schedule.reset();
  need_ = Need::first_plan;
  unconfirmed = false;
  poor_runs_ = 0;
}

}  // namespace memplan::detail
