#include <CLI/CLI.hpp>
#include <iostream>

#include "commands.h"
#include "memplan/error.h"
#include "model_options.h"
#include "units.h"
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
    resolve_inputs(*job);
    if (!job->function.empty()) {
      throw Error("only a TorchScript model can carry a plan. For an eager one, use memory.save");
    }
    std::vector<std::string> inputs = files_read_by(*job);
    std::erase(inputs, job->model);  // A model may replace a model.
    check_output(job->output, inputs);
    const nlohmann::json stats = run_job(*job)["stats"];
    std::cerr << job->output << ": " << stats["plans"] << (stats["plans"] == 1 ? " plan" : " plans")
              << ", largest arena " << megabytes(stats["arena_bytes"]) << '\n';
  });
}

}  // namespace memplan::cli
