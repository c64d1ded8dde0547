#include <CLI/CLI.hpp>
#include <iostream>

#include "commands.h"
#include "model_options.h"
#include "units.h"
#include "worker_process.h"

namespace memplan::cli {
namespace {

struct EmbedArguments {
  Job job;
  int samples = 16;
  std::string output;
};

void embed(Job job, int sample_count, const std::string& output) {
  resolve_inputs(job);
  if (!job.function.empty() || job.model.ends_with(".pt2")) {
    throw Error("only a TorchScript model can carry a plan. For another kind, use memory.save");
  }
  std::vector<std::string> inputs = files_read_by(job);
  std::erase(inputs, job.model);  // The new model may replace the old one.
  check_output(output, inputs);
  const std::vector<Request> samples = Requests(job).samples(sample_count);
  WorkerProcess worker(job);
  worker.ask({{"do", "load"}});
  worker.make_values_for(samples[0]);
  try {
    const auto stats = worker.ask({{"do", "embed"}, {"requests", samples}, {"path", output}});
    std::cerr << worker.take_printed() << output << ": " << stats["plans"]
              << (stats["plans"] == 1 ? " plan" : " plans") << ", largest arena "
              << bytes_as_text(stats["arena_bytes"]) << '\n';
  } catch (const Error&) {
    if (worker.id() > 0) worker.serve(samples);  // If a sample is the cause, this names it.
    throw;
  }
}

}  // namespace

void add_embed_command(CLI::App& app) {
  auto* const command = app.add_subcommand("embed", "Save a model that carries its own plans");
  const auto arguments = std::make_shared<EmbedArguments>();
  add_model_options(*command, arguments->job);
  command->add_option("--samples", arguments->samples, "How many shapes to trace from ranges")
      ->check(CLI::Range(1, 1000))
      ->capture_default_str();
  command->add_option("-o,--output", arguments->output, "The new model")->required();
  command->callback([arguments] { embed(arguments->job, arguments->samples, arguments->output); });
}

}  // namespace memplan::cli
