#include <CLI/CLI.hpp>
#include <chrono>
#include <iostream>

#include "commands.h"
#include "compare/comparison.h"
#include "compare/requirements.h"
#include "compare/results.h"
#include "compare/statistics.h"
#include "compare/table.h"
#include "memplan/error.h"
#include "model_options.h"
#include "option_flags.h"
#include "report/page.h"
#include "whole_file.h"

namespace memplan::cli {
namespace {

using nlohmann::json;

// `memplan plan` uses the statuses below this one.
constexpr int exit_requirement_missed = 4;
constexpr int first_rounds_of_a_model = 30;
constexpr int first_rounds_of_a_program = 5;

struct CompareArguments {
  Job job;
  Method method;
  std::optional<double> time_budget;
  std::vector<std::string> against;
  std::vector<std::string> requirements;
  Variables options;
  std::string baseline_path;
  std::string json_path;
  std::string html_path;
};

std::vector<Arm> arms_of(const CompareArguments& arguments, bool is_program) {
  check_option_flags(arguments.options);
  std::vector<Arm> arms =
      arms_for(is_program && arguments.against.empty()
                   ? std::vector<std::string>{"tcmalloc", "jemalloc", "mimalloc"}
                   : arguments.against);
  if (is_program) std::erase_if(arms, [](const Arm& arm) { return arm.use_static_runtime; });
  for (Arm& arm : arms) {
    if (arm.use_memplan) arm.variables.insert(arguments.options.begin(), arguments.options.end());
  }
  return arms;
}

std::unique_ptr<Comparison> comparison_for(CompareArguments& arguments,
                                           const std::vector<Arm>& arms,
                                           const std::vector<std::string>& program) {
  Method method = arguments.method;
  Job& job = arguments.job;
  if (!program.empty()) {
    if (!job.model.empty() || !job.input_specs.empty() || !job.input_files.empty()) {
      throw Error("give a model with its inputs, or a program after --, and not both");
    }
    if (method.rounds == 0) method.rounds = first_rounds_of_a_program;
    return program_comparison(program, arms, method);
  }
  resolve_inputs(job);
  const bool shapes_vary = Requests(job).vary();
  if (method.rounds == 0) method.rounds = first_rounds_of_a_model;
  if (method.processes > method.rounds) throw Error("--processes must not exceed --rounds");
  // With varying shapes, memory takes a long stream of requests to level off.
  if (method.processes == 0 && shapes_vary) method.processes = 1;
  if (method.warm_up_requests == 0) {
    method.warm_up_requests = std::max(shapes_vary ? 200 : 10, 4 * job.workers);
  }
  return model_comparison(job, arms, method);
}

std::vector<Requirement> requirements_of(const CompareArguments& arguments,
                                         const std::vector<Arm>& arms, bool is_program) {
  std::vector<Requirement> requirements;
  for (const std::string& text : arguments.requirements) {
    const Requirement& added = requirements.emplace_back(text);
    if (std::ranges::count(arms, added.arm, &Arm::name) == 0 ||
        (added.arm == "default" && arguments.baseline_path.empty())) {
      throw Error("--require '" + text + "': no arm " + added.arm +
                  " is compared with the default");
    }
    const std::string_view name = added.measure->name;
    if ((name == "idle_rss" && (is_program || arguments.method.idle_seconds == 0)) ||
        (name == "steady_rss" && is_program)) {
      throw Error("--require '" + text + "': this comparison does not measure that");
    }
  }
  return requirements;
}

void check_outputs(const CompareArguments& arguments, std::vector<std::string> inputs) {
  std::ranges::copy(files_read_by(arguments.job), std::back_inserter(inputs));
  if (!arguments.json_path.empty()) check_output(arguments.json_path, inputs);
  inputs.insert(inputs.end(), {arguments.json_path, arguments.baseline_path});
  if (!arguments.html_path.empty()) check_output(arguments.html_path, inputs);
}

void write_page(const std::string& path, const json& results, std::vector<Plan> plans) {
  std::vector<BufferSet> sets;
  for (Plan& plan : plans) {
    sets.push_back(buffer_set_of(std::move(plan.trace)));
    sets.back().offsets = std::move(plan.offsets);
  }
  write_whole_file(path, render_page(results["model"], sets, results, nullptr));
}

void fail_if_wrong(const json& results) {
  if (results["arms"][1]["status"] != "ok") throw Error("memplan's arm failed");
  for (const json& arm : results["arms"]) {
    if (arm.value("outputs", "") == "different") {
      throw Error("the outputs of " + arm["name"].get<std::string>() +
                  " differ from the default's");
    }
  }
  bool is_missed = false;
  for (const json& requirement : results["requirements"]) {
    if (requirement["outcome"] == "not measured")
      throw Error(requirement["summary"].get<std::string>());
    if (requirement["outcome"] != "missed") continue;
    std::cerr << "memplan: " << requirement["summary"].get<std::string>() << '\n';
    is_missed = true;
  }
  if (is_missed) throw CLI::RuntimeError(exit_requirement_missed);
}

void compare(CompareArguments arguments, const std::vector<std::string>& program) {
  const std::vector<Arm> arms = arms_of(arguments, !program.empty());
  const std::vector<Requirement> requirements = requirements_of(arguments, arms, !program.empty());
  const json baseline = arguments.baseline_path.empty()
                            ? json()
                            : read_baseline(arguments.baseline_path, requirements);
  const double budget = arguments.time_budget.value_or(arguments.method.rounds > 0 ? 0 : 120);
  std::unique_ptr<Comparison> comparison = comparison_for(arguments, arms, program);
  check_outputs(arguments, program);

  const auto results_so_far = [&](double error_rate) {
    Subject subject = comparison->subject();
    subject.error_rate = error_rate;
    json results = results_of(subject, comparison->results());
    results["requirements"] = judge(requirements, results, baseline);
    return results;
  };
  // Requirements, if there are any, decide in place of the verdict when there are enough rounds.
  const auto can_tell = [&](double error_rate) {
    const json results = results_so_far(error_rate);
    const json& outcomes = results["requirements"];
    if (outcomes.empty()) return results["is_conclusive"].get<bool>();
    return std::none_of(outcomes.begin(), outcomes.end(),
                        [](const json& one) { return one["outcome"] == "inconclusive"; });
  };
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::duration<double>(budget);
  const double error_rate = add_rounds_until_it_can_tell(
      comparison->run_first_rounds(),
      {can_tell, [&] { return std::chrono::steady_clock::now() < deadline; },
       [&] { return comparison->run_more_rounds(); }});
  comparison->finish();
  const json results = results_so_far(error_rate);
  std::vector<Plan> plans = arguments.html_path.empty() ? std::vector<Plan>() : comparison->plans();
  comparison.reset();

  print_comparison(results, std::cout);
  std::cout.flush();
  if (!arguments.json_path.empty()) write_whole_file(arguments.json_path, to_line(results));
  if (!arguments.html_path.empty()) write_page(arguments.html_path, results, std::move(plans));
  fail_if_wrong(results);
}

}  // namespace

void add_compare_command(CLI::App& app, const std::vector<std::string>& program) {
  auto* const command = app.add_subcommand(
      "compare", "Measure a model or a program with and without memplan, and beside its peers");
  command->footer("For a whole program: memplan compare [OPTIONS] -- COMMAND [ARGUMENT...]");
  const auto arguments = std::make_shared<CompareArguments>();
  add_model_options(*command, arguments->job);
  command->add_option("--against", arguments->against, "More arms: " + peer_names())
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
  command
      ->add_option("--rounds", arguments->method.rounds,
                   "Exactly this many (default: 30, or 5 of a program, and more until it can tell)")
      ->check(CLI::Range(2, 100'000));
  command
      ->add_option("--time-budget", arguments->time_budget,
                   "No rounds are added after this long (default: 120, or 0 with --rounds)")
      ->type_name("SECONDS")
      ->check(seconds_up_to(86'400));
  command
      ->add_option("--processes", arguments->method.processes,
                   "Processes that share each arm's first rounds (default: 5, or 1 if shapes vary, "
                   "starting is slow or there are under 10 rounds)")
      ->check(CLI::Range(1, 1000));
  command->add_option("--round-seconds", arguments->method.round_seconds, "Each arm's turn")
      ->check(seconds_up_to(60))
      ->capture_default_str();
  command
      ->add_option("--idle-seconds", arguments->method.idle_seconds,
                   "How long the arms rest before their idle RSS is read. 0 leaves that out")
      ->check(seconds_up_to(3600))
      ->capture_default_str();
  auto* const require =
      command
          ->add_option("--require", arguments->requirements,
                       "Such as 'peak_rss<=0.9': exit 4 if memplan's ratio to the default clearly "
                       "misses it. May be repeated")
          ->type_name("TEST")
          ->allow_extra_args(false);
  command
      ->add_option("--baseline", arguments->baseline_path,
                   "Require ratios to memplan's figures in this earlier --json result")
      ->type_name("FILE")
      ->needs(require);
  command->add_option("--json", arguments->json_path, "Also write the results as JSON");
  command->add_option("--html", arguments->html_path, "Also write a page with charts");
  add_option_flags(*command, arguments->options);
  command->callback([arguments, &program] { compare(*arguments, program); });
}

}  // namespace memplan::cli
