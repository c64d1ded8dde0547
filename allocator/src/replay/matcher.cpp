#include "replay/matcher.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace memplan::detail {
namespace {

// A match costs one unit for each allocation that it skips or repeats. The cheapest one wins.

// An operator that takes another path makes or drops only a few allocations.
constexpr std::int64_t window = 8;
// For each factor of two between the size and the expected one: sizes tell more than places do.
constexpr float size_weight = 4;
// A hint loses a tie with the run's own place.
constexpr float hint_cost = 0.5F;
// Just above a size that is wrong by a factor of two. Beyond it, the allocation is an extra one.
constexpr float max_cost = 4.5F;
// Operators skip several allocations at once, so past two each further one costs little.
constexpr float long_skip_cost = 1.75F;
constexpr float long_skip_cost_per_step = 0.125F;
// Going back loses a tie with going forward.
constexpr float repeat_cost = 0.25F;

// Within 0.09, and rising. A float's bits are its exponent and then a linear fraction.
float rough_log2(std::uint64_t value) {
  return static_cast<float>(std::bit_cast<std::int32_t>(static_cast<float>(value))) / (1 << 23) -
         127;
}

float distance_cost(std::int64_t distance) {
  const auto steps = static_cast<float>(std::abs(distance));
  const float cost = std::min(steps, long_skip_cost + steps * long_skip_cost_per_step);
  return distance < 0 ? cost + repeat_cost : cost;
}

}  // namespace

void Matcher::resume(std::uint32_t slot, Schedule::Visit visit) {
  visit_ = visit;
  next_ = slot;
  hint_ = no_slot;
}

std::uint32_t Matcher::match(std::uint64_t size) {
  if (next_ < visit_.end_slot && schedule_.sizes[next_] == size) {
    hint_ = no_slot;
    return next_++;
  }
  const float wanted = rough_log2(size);
  float best_cost = max_cost;
  std::uint32_t best = no_slot;
  const auto search_around = [&](std::int64_t centre, float base_cost) {
    const std::int64_t end = std::min<std::int64_t>(centre + window + 1, visit_.end_slot);
    for (auto id = std::max<std::int64_t>(centre - window, visit_.first_slot); id < end; ++id) {
      const float mismatch = std::abs(rough_log2(schedule_.sizes[id]) - wanted);
      const float cost = base_cost + distance_cost(id - centre) + size_weight * mismatch;
      if (cost < best_cost) {
        best_cost = cost;
        best = static_cast<std::uint32_t>(id);
      }
    }
  };
  search_around(next_, 0);
  if (hint_ != no_slot && hint_ != next_) search_around(hint_, hint_cost);
  if (best != no_slot) {
    next_ = best + 1;
    hint_ = no_slot;
  }
  return best;
}

}  // namespace memplan::detail
