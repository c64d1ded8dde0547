#pragma once

#include <CLI/App.hpp>

#include "job.h"

namespace memplan::cli {

/// The model, its inputs and its threads, as every command that runs a model takes them.
void add_model_options(CLI::App& command, Job& job);

/// Lists the files of folders, and throws Error for a bad model or inputs before any is loaded.
void resolve_inputs(Job& job);

/// The model's file, and those of its requests and libraries.
std::vector<std::string> files_read_by(const Job& job);

/// Throws Error if the file cannot be written, or is one of `inputs`.
void check_output(const std::string& path, const std::vector<std::string>& inputs);

/// For flags that take a time. CLI11's own range lets "nan" pass.
CLI::Validator seconds_up_to(double most);

}  // namespace memplan::cli
