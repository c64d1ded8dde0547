#include "sizing/layout.h"

#include "memplan/suite.h"

namespace memplan::detail {
namespace {

// These are shares of the bound. Within the first, no other arrangement is tried. Past the second,
// the planner looks for a new one.
constexpr double tight_excess = 0.01;
constexpr double loose_excess = 0.03;

// It takes about a microsecond for each buffer, and seldom ends far above the bound.
constexpr const char* quick_strategy = "greedy-size";

bool exceeds(std::uint64_t arena, std::uint64_t bound, double share) {
  return static_cast<double>(arena) > (1 + share) * static_cast<double>(bound);
}

// Tries the arrangements until one is tight enough. Returns the size of the best one's arena.
std::uint64_t lay_out_best(const Family::Forecast& forecast, std::uint64_t bound,
                           std::vector<std::uint64_t>& best) {
  std::uint64_t least = UINT64_MAX;
  std::vector<std::uint64_t> offsets;
  const auto arrangements = forecast.arrangements->list();
  for (const auto& arrangement : *arrangements) {
    const std::uint64_t arena = arrangement->lay_out(forecast.sizes, offsets);
    if (arena >= least) continue;
    least = arena;
    best.swap(offsets);
    if (!exceeds(least, bound, tight_excess)) break;
  }
  return least;
}

// Plans a forecast afresh, and adds the result to its arrangements if it is below `arena_bytes`.
bool find_arrangement(const Family::Forecast& forecast, std::uint64_t arena_bytes) {
  Trace trace = forecast.sample->plan.trace;
  for (std::size_t id = 0; id < forecast.sizes.size(); ++id) {
    trace.allocations[id].size = forecast.sizes[id];
  }
  PlanResult result = plan_buffers(buffers_of(trace), {.strategy = quick_strategy});
  if (result.peak >= arena_bytes) return false;
  forecast.arrangements->add(Schedule({std::move(trace), std::move(result.offsets)}));
  return true;
}

}  // namespace

std::shared_ptr<const Schedule> lay_out(const Family::Forecast& forecast) {
  const std::uint64_t bound = forecast.sample->loads_with(forecast.sizes).bound;
  std::vector<std::uint64_t> offsets;
  const std::uint64_t arena = lay_out_best(forecast, bound, offsets);
  if (exceeds(arena, bound, loose_excess) && find_arrangement(forecast, arena)) {
    lay_out_best(forecast, bound, offsets);
  }
  return std::make_shared<Schedule>(*forecast.sample, forecast.sizes, offsets,
                                    forecast.looping_bytes);
}

}  // namespace memplan::detail
