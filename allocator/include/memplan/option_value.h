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

/// True for the options that can be left off.
MEMPLAN_API bool takes_setting(const std::string& name);

}  // namespace memplan::detail
