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

std::uint64_t lead_in_of(const Schedule& schedule) {
  using Kind = Schedule::Step::Kind;
  const std::uint64_t third = (schedule.slot_bytes + schedule.output_bytes) / 3;
  std::uint64_t allocated = 0;
  std::uint64_t live = 0;
  std::uint64_t most = 0;
  for (auto step = schedule.steps.begin(); step != schedule.steps.end() && allocated < third;
       ++step) {
    if (step->kind == Kind::free) live -= schedule.sizes[step->id];
    if (step->kind != Kind::slice && step->kind != Kind::outliving) continue;
    allocated += schedule.sizes[step->id];
    most = std::max(most, live += schedule.sizes[step->id]);
  }
  return most <= schedule.peak_bytes / 2 ? most : 0;
}

}  // namespace memplan::detail
