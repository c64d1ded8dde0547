#include "sizing/layout.h"

namespace memplan::detail {
namespace {

// Shares of the bound. Within the first, no other arrangement is tried. Past the second, one is
// looked for in the background, and past the third at once.
constexpr double tight_excess = 0.01;
constexpr double loose_excess = 0.03;
constexpr double intolerable_excess = 0.08;

// It takes about a microsecond for each buffer, and seldom ends far above the bound.
constexpr const char* quick_strategy = "greedy-size";

bool exceeds(std::uint64_t arena, std::uint64_t bound, double share) {
  return static_cast<double>(arena) > (1 + share) * static_cast<double>(bound);
}

// The arena's size, or the first that is tight enough.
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

}  // namespace

bool is_loose(const Schedule& schedule) {
  return !schedule.may_loop && exceeds(schedule.arena_bytes, schedule.bound_bytes, loose_excess);
}

bool find_arrangement(const Family::Forecast& forecast, std::uint64_t arena_bytes,
                      const PlanOptions& options) {
  Trace trace = forecast.sample->plan.trace;
  for (std::size_t id = 0; id < forecast.sizes.size(); ++id) {
    trace.allocations[id].size = forecast.sizes[id];
  }
  PlanResult result = plan_buffers(buffers_of(trace), options);
  if (result.peak >= arena_bytes) return false;
  forecast.arrangements->add(Schedule({std::move(trace), std::move(result.offsets)}));
  return true;
}

std::shared_ptr<const Schedule> lay_out(const Family::Forecast& forecast) {
  const std::uint64_t bound = forecast.sample->loads_with(forecast.sizes).bound;
  std::vector<std::uint64_t> offsets;
  const std::uint64_t arena = lay_out_best(forecast, bound, offsets);
  if (exceeds(arena, bound, intolerable_excess) &&
      find_arrangement(forecast, arena, {.strategy = quick_strategy})) {
    lay_out_best(forecast, bound, offsets);
  }
  return std::make_shared<Schedule>(*forecast.sample, forecast.sizes, offsets,
                                    forecast.looping_bytes);
}

}  // namespace memplan::detail
