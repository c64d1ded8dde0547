#pragma once

#include "memplan/inputs.h"
#include "run/run_owner.h"

namespace memplan::detail {

/// Its shape is all zeros if there are no inputs.
RunShape read_inputs(Inputs inputs);

/// The sizes that were given for a request. Throws Error for anything but numbers and tensors.
RequestSizes read_sizes(Inputs sizes);

Environment current_environment();

}  // namespace memplan::detail
