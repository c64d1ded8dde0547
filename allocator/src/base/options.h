#pragma once

#include "memplan/options.h"

namespace memplan::detail {

/// Applies the MEMPLAN_* variables and checks the result. Throws Error for a bad value.
Options resolve_options(Options options);

/// Reads a count such as "512M" or "1.5G". Throws Error, which names `source`.
std::uint64_t parse_count(const std::string& source, const std::string& text);

double parse_number(const std::string& source, const std::string& text);

}  // namespace memplan::detail
