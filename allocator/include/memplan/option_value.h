#pragma once

#include <cstdint>
#include <string>
#include <variant>

#include "memplan/export.h"
#include "memplan/options.h"

namespace memplan::detail {

using OptionValue = std::variant<bool, std::int64_t, double, std::string>;

/// Sets an option by its name, for other languages. A count may be text, such as "512M".
/// Throws Error for an unknown name or a bad value.
MEMPLAN_API void set_option(Options& options, const std::string& name, const OptionValue& value);

}  // namespace memplan::detail
