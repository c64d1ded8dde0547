#pragma once

#include <CLI/App.hpp>

#include "process.h"

namespace memplan::cli {

enum class OptionFlags : std::uint8_t { all, limits };

/// Adds flags for memplan's options. Each that is given sets its variable.
void add_option_flags(CLI::App& command, Variables& variables, OptionFlags which);

/// Throws Error for a bad value, before any model is loaded.
void check_option_flags(const Variables& variables);

}  // namespace memplan::cli
