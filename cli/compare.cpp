#include <CLI/CLI.hpp>
#include <iostream>

#include "commands.h"
#include "compare/results.h"
#include "compare/table.h"
#include "option_flags.h"
#include "memplan/error.h"
#include "memplan/files.h"
#include "model_options.h"
#include "report/page.h"
#include "whole_file.h"

namespace memplan::cli {
namespace {

struct CompareArguments {
  Job job{.task = "serve"};
  Method method;
  std::vector<std::string> against;
  Variables limits;
  std::string json_path;
  std::string html_path;
};

void write_page(const std::string& path, const nlohmann::json& results, const Measured& memplan) {
  std::vector<BufferSet> sets;
  if (memplan.status == "ok") {
    for (Plan& plan : parse_plans(memplan.plans)) {
      sets.push_back(buffer_set_of(std::move(plan.trace)));
      sets.back().offsets = std::move(plan.offsets);
    }
  }
  write_whole_file(path, render_page(results["model"], sets, results));
}

void compare(CompareArguments arguments) {
  const bool shapes_vary = check_inputs(arguments.job);
  check_option_flags(arguments.limits);
  std::vector<Arm> arms = arms_for(arguments.against);
  for (Arm& arm : arms) {
    if (arm.use_memplan) arm.variables.insert(arguments.limits.begin(), arguments.limits.end());
  }
  if (!arguments.json_path.empty()) check_writable(arguments.json_path);
  if (!arguments.html_path.empty()) check_writable(arguments.html_path);
  Method& method = arguments.method;
  if (method.processes > method.rounds) throw Error("--processes must not exceed --rounds");
  // With varying shapes, memory takes a long stream of requests to level off.
  if (method.processes == 0 && shapes_vary) method.processes = 1;
  if (method.warm_up_requests == 0) {
    method.warm_up_requests = std::max(shapes_vary ? 200 : 10, 4 * arguments.job.workers);
  }
  method.fetch_plans = !arguments.html_path.empty();

  const std::vector<Measured> measured = measure(arguments.job, arms, method);
  const nlohmann::json results = results_of(arguments.job, measured, shapes_vary);
  print_comparison(results, std::cout);
  if (!arguments.json_path.empty()) write_whole_file(arguments.json_path, to_line(results));
  if (!arguments.html_path.empty()) write_page(arguments.html_path, results, measured[1]);
  if (measured[1].status != "ok") throw Error("memplan's arm failed");
  for (const nlohmann::json& arm : results["arms"]) {
    if (arm.value("outputs", "") == "different") {
      throw Error("the outputs of " + arm["name"].get<std::string>() +
                  " differ from the default's");
    }
  }
}

}  // namespace

void add_compare_command(CLI::App& app) {
  auto* const command = app.add_subcommand(
      "compare", "Measure a model with and without memplan, and beside its peers");
  const auto arguments = std::make_shared<CompareArguments>();
  add_model_options(*command, arguments->job);
  command
      ->add_option("--against", arguments->against,
                   "More arms: jemalloc, jemalloc-tuned, tcmalloc, mimalloc, glibc-tuned, "
                   "static-runtime, all, default, memplan+ARM, or the path of a malloc library")
      ->type_name("LIST")
      ->delimiter(',')
      ->allow_extra_args(false);
  command->add_option("--workers", arguments->job.workers, "Threads that serve requests")
      ->check(CLI::Range(1, 1024))
      ->capture_default_str();
  command
      ->add_option("--warm-up", arguments->method.warm_up_requests,
                   "Requests before the rounds (default: 10, or 200 if shapes vary)")
      ->check(CLI::Range(1, 1'000'000));
  command->add_option("--rounds", arguments->method.rounds, "More rounds narrow the intervals")
      ->check(CLI::Range(2, 100'000))
      ->capture_default_str();
  command
      ->add_option("--processes", arguments->method.processes,
                   "Processes that share each arm's rounds (default: 5, or 1 if shapes vary, "
                   "starting is slow or there are under 10 rounds)")
      ->check(CLI::Range(1, 1000));
  command->add_option("--round-seconds", arguments->method.round_seconds, "Each arm's turn")
      ->check(CLI::Range(0.0, 60.0))
      ->capture_default_str();
  command->add_option("--json", arguments->json_path, "Also write the results as JSON");
  command->add_option("--html", arguments->html_path, "Also write a page with charts");
  add_option_flags(*command, arguments->limits, OptionFlags::limits);
  command->callback([arguments] { compare(*arguments); });
}

}  // namespace memplan::cli
