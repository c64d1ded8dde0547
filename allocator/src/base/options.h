#pragma once

#include "memplan/options.h"

namespace memplan::detail {

/// Applies the MEMPLAN_* variables and checks the result. Throws Error for a bad value.
Options resolve_options(Options options);

}  // namespace memplan::detail
