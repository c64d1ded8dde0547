#pragma once

#include "memplan/options.h"

namespace memplan::detail {

/// Applies the MEMPLAN_* variables and checks the result. Throws Error for a bad value.
Options resolve_options(Options options);

/// Throws Error for a bad value.
void check_options(Options& options);

/// Reads the text as the option's variable would be read. Throws Error, which names the option.
void set_option_from_text(Options& options, const std::string& name, const std::string& text);

/// Reads a count such as "512M" or "1.5G". Throws Error, which names `source`.
std::uint64_t parse_count(const std::string& source, const std::string& text);

double parse_number(const std::string& source, const std::string& text);

}  // namespace memplan::detail
