#pragma once

#include <CLI/App.hpp>

#include "process.h"

namespace memplan::cli {

/// Adds a flag for each of memplan's options, unless the command has one of that name already. Each
/// flag that is given sets the option's variable.
void add_option_flags(CLI::App& command, Variables& variables);

/// Throws Error for a bad value, before any model is loaded.
void check_option_flags(const Variables& variables);

}  // namespace memplan::cli
