#pragma once

#include <cstdint>
#include <limits>
#include <string>

#include "memplan/setting.h"

namespace memplan {

/// The variable MEMPLAN_<FIELD>, when set, overrides a field. A bad value is an Error.
struct Options {
#define MEMPLAN_OPTION(type, field, initial) type field = initial;
#include "memplan/option_list.h"
#undef MEMPLAN_OPTION
};

}  // namespace memplan
