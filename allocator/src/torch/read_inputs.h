#pragma once

#include "memplan/inputs.h"
#include "run/run_owner.h"

namespace memplan::detail {

/// Its shape is all zeros if there are no inputs.
RunShape read_inputs(Inputs inputs);

Environment current_environment();

}  // namespace memplan::detail
