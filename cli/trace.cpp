#include <CLI/CLI.hpp>
#include <iostream>

#include "buffer_set.h"
#include "commands.h"
#include "memplan/planner.h"
#include "model_options.h"
#include "units.h"
#include "worker_process.h"

namespace memplan::cli {

void add_trace_command(CLI::App& app) {
  auto* const command = app.add_subcommand("trace", "Record the allocations of one request");
  const auto job = std::make_shared<Job>(Job{.task = "trace"});
  add_model_options(*command, *job);
  command->add_option("-o,--output", job->output, "The trace: JSON, or CSV if it ends in .csv")
      ->required();
  command->callback([job] {
    resolve_inputs(*job);
    check_output(job->output, files_read_by(*job));
    const nlohmann::json reply = run_job(*job);
    const Trace trace = parse_plans(reply["plans"].get<std::string>()).at(0).trace;
    save_trace_or_csv(trace, job->output);
    if (!reply["settled"].get<bool>()) {
      std::cerr << "memplan: no two runs in a row agreed. The trace is of the last one\n";
    }
    std::cerr << job->output << ": " << trace.allocations.size() << " allocations, bound "
              << megabytes(lower_bound_of(buffers_of(trace))) << '\n';
  });
}

}  // namespace memplan::cli
