#pragma once

#include <memory>

#include "memplan/suite.h"
#include "sizing/family.h"

namespace memplan::detail {

/// A schedule for a forecast, made quickly enough for a request to wait. Throws Error if it is
/// past the limits.
std::shared_ptr<const Schedule> lay_out(const Family::Forecast& forecast);

/// True if the planner could save a part of this arena that is worth its time.
bool is_loose(const Schedule& schedule);

/// Plans a forecast in full, and adds the result to its arrangements. False if it is no tighter
/// than `arena_bytes`.
bool find_arrangement(const Family::Forecast& forecast, std::uint64_t arena_bytes,
                      const PlanOptions& options);

}  // namespace memplan::detail
