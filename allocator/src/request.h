#pragma once

#include "memplan/inputs.h"
#include "memplan/trace.h"

namespace memplan::detail {

/// All zeros if there are no inputs.
InputShape shape_of(Inputs inputs);

int intra_op_threads();
Environment current_environment();

}  // namespace memplan::detail
