#pragma once

#include <CLI/App.hpp>

#include "worker_process.h"

namespace memplan::cli {

/// Adds a flag for each option that holds runs back. Each that is given sets its variable.
void add_limit_options(CLI::App& command, Variables& variables);

/// Throws Error for a bad value, before any model is loaded.
void check_limits(const Variables& variables);

}  // namespace memplan::cli
