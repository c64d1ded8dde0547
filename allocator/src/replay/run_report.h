#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "replay/schedule.h"
#include "replay/tally.h"

namespace memplan::detail {

/// All that a run leaves to learn from.
struct RunReport {
  Tally tally;
  std::shared_ptr<const Schedule> schedule;  ///< What it was given, even if it got no arena.
  bool replayed = false;
  bool traced = false;
  bool was_unpredicted = false;  ///< Under a memory limit.
  bool completed = false;      ///< False after an exception: the events are only part of a request.
  std::optional<Trace> trace;  ///< Empty if the recorder gave up.
  std::vector<std::uint32_t> escaped_slots;
};

}  // namespace memplan::detail
