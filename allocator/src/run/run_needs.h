#pragma once

#include <cstdint>

#include "replay/schedule.h"

// When a run that follows a schedule needs its memory.

namespace memplan::detail {

/// The most that its arena and its outputs take at once. Most outputs are made once the arena's top
/// has fallen.
std::uint64_t planned_peak_of(const Schedule& schedule);

}  // namespace memplan::detail
