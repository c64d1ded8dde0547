#pragma once

#include <memory>

#include "sizing/family.h"

namespace memplan::detail {

/// A schedule for a forecast, made quickly enough for a run to wait. Throws Error if it is
/// past the limits.
std::shared_ptr<const Schedule> lay_out(const Family::Forecast& forecast);

}  // namespace memplan::detail
