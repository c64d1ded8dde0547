#pragma once

#include <optional>

#include "replay/scale.h"
#include "sizing/run_shape.h"

// Using a plan for a request that it was not traced for, where no function gives the sizes.

namespace memplan::detail {

/// How poor a stand-in the traced request is. Empty if its arena could be far from the need.
std::optional<double> distance_between(const RunShape& request, const RunShape& traced);

/// In proportion to the elements, and never smaller.
Stretch stretch_for(const InputShape& request, const InputShape& traced);

}  // namespace memplan::detail
