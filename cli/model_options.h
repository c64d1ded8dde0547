#pragma once

#include <CLI/App.hpp>

#include "job.h"

namespace memplan::cli {

/// The model, its inputs and its threads, as every command that runs a model takes them.
void add_model_options(CLI::App& command, Job& job);

/// Throws Error for bad inputs, before any model is loaded. True if requests differ in shape.
bool check_inputs(const Job& job);

}  // namespace memplan::cli
