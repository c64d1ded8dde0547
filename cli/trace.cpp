#include <CLI/CLI.hpp>
#include <boost/algorithm/string/join.hpp>
#include <iostream>

#include "buffer_set.h"
#include "commands.h"
#include "memplan/planner.h"
#include "model_options.h"
#include "units.h"
#include "worker_process.h"

namespace memplan::cli {
namespace {

// The JIT profiles a model's first run and optimises its second, so they differ from the rest.
constexpr int untraced_runs = 2;
constexpr int max_traced_runs = 8;

// memplan makes a plan once two runs agree or several have not, and the plan holds their trace.
void trace(Job job, const std::string& output) {
  resolve_inputs(job);
  check_output(output, files_read_by(job));
  const std::vector<Request> request(1, Requests(job).with(&InputSpec::Dim::high));
  WorkerProcess worker(job, {{"MEMPLAN_ENABLED", "1"},
                             {"MEMPLAN_MAX_TRACE_EVENTS", "2000000"},
                             {"MEMPLAN_LOG_LEVEL", "off"}});
  worker.ask({{"do", "load"}});
  worker.make_values_for(request[0]);
  for (int run = 0; run < untraced_runs; ++run) worker.serve(request);
  worker.ask({{"do", "enable"}, {"afresh", true}});
  std::vector<Plan> plans;
  for (int run = 0; run < max_traced_runs && plans.empty(); ++run) {
    worker.serve(request);
    plans = worker.plans();
  }
  worker.serve(request);
  const nlohmann::json state = worker.ask({{"do", "stats"}});
  std::cerr << worker.take_printed();
  if (plans.empty()) {
    throw Error("there is no trace. " +
                boost::join(state["findings"].get<std::vector<std::string>>(), " "));
  }
  Trace& found = plans[0].trace;
  found.kernel_cache = 0;  // One request says nothing of what a service's traffic needs.
  save_trace_or_csv(found, output);
  if (state["stats"]["deviations"] > 0) {
    std::cerr << "memplan: runs of this request differ from each other. The trace is of one\n";
  }
  std::cerr << output << ": " << found.allocations.size() << " allocations, bound "
            << bytes_as_text(lower_bound_of(buffers_of(found))) << '\n';
}

}  // namespace

void add_trace_command(CLI::App& app) {
  auto* const command = app.add_subcommand("trace", "Record the allocations of one request");
  const auto job = std::make_shared<Job>();
  add_model_options(*command, *job);
  const auto* const output =
      command->add_option("-o,--output", "The trace: JSON, or CSV if it ends in .csv")->required();
  command->callback([job, output] { trace(*job, output->as<std::string>()); });
}

}  // namespace memplan::cli
