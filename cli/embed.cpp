#include <CLI/CLI.hpp>
#include <iostream>

#include "commands.h"
#include "model_options.h"
#include "units.h"
#include "whole_file.h"
#include "worker_process.h"

namespace memplan::cli {

void add_embed_command(CLI::App& app) {
  auto* const command = app.add_subcommand("embed", "Save a model that carries its own plans");
  const auto job = std::make_shared<Job>(Job{.task = "embed"});
  add_model_options(*command, *job);
  command->add_option("--samples", job->samples, "How many shapes to trace from ranges")
      ->check(CLI::Range(1, 1000))
      ->capture_default_str();
  command->add_option("-o,--output", job->output, "The new model")->required();
  command->callback([job] {
    check_inputs(*job);
    check_writable(job->output);
    const nlohmann::json stats = run_job(*job)["stats"];
    std::cerr << job->output << ": " << stats["plans"] << (stats["plans"] == 1 ? " plan" : " plans")
              << ", largest arena " << megabytes(stats["arena_bytes"]) << '\n';
  });
}

}  // namespace memplan::cli
