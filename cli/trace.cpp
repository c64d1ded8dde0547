#include <CLI/CLI.hpp>
#include <iostream>

#include "commands.h"
#include "model_options.h"
#include "units.h"
#include "whole_file.h"
#include "worker_process.h"

namespace memplan::cli {

void add_trace_command(CLI::App& app) {
  auto* const command = app.add_subcommand("trace", "Record the allocations of one request");
  const auto job = std::make_shared<Job>(Job{.task = "trace"});
  add_model_options(*command, *job);
  command->add_option("-o,--output", job->output, "The trace: JSON, or CSV if it ends in .csv")
      ->required();
  command->callback([job] {
    check_inputs(*job);
    check_writable(job->output);
    const nlohmann::json reply = run_job(*job);
    if (!reply["settled"].get<bool>()) {
      std::cerr << "memplan: no two runs in a row agreed. The trace is of the last one\n";
    }
    std::cerr << job->output << ": " << reply["allocations"] << " allocations, bound "
              << megabytes(reply["bound_bytes"]) << '\n';
  });
}

}  // namespace memplan::cli
