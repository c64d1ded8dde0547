#include "run/run_needs.h"

#include <algorithm>

namespace memplan::detail {

std::uint64_t planned_peak_of(const Schedule& schedule) {
  std::uint64_t outputs = 0;
  std::uint64_t most = schedule.arena_bytes;
  for (const Schedule::Step& step : schedule.steps) {
    if (step.kind != Schedule::Step::Kind::outliving) continue;
    outputs += round_up(schedule.sizes[step.id], slot_alignment);
    most = std::max(most, step.top + outputs);
  }
  return most;
}

}  // namespace memplan::detail
