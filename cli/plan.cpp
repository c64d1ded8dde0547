#include <CLI/CLI.hpp>
#include <iomanip>
#include <iostream>
#include <memory>

#include "buffer_set.h"
#include "commands.h"
#include "interruption.h"
#include "memplan/files.h"
#include "memplan/strategy.h"
#include "memplan/suite.h"
#include "model_options.h"
#include "process.h"
#include "progress.h"

namespace memplan::cli {
namespace {

constexpr int exit_impossible = 2;
constexpr int exit_undecided = 3;

struct PlanArguments {
  std::string input, output;
  std::optional<double> seconds;
  PlanOptions options;
};

void print_strategy(const StrategyReport& report) {
  using enum StrategyReport::Status;
  std::cout << std::left << std::setw(30) << report.name << std::right << std::setw(16);
  if (report.status == planned) {
    std::cout << report.peak;
  } else {
    std::cout << (report.status == skipped   ? "skipped"
                  : report.status == gave_up ? "gave up"
                                             : "rejected");
  }
  if (report.status != skipped) std::cout << std::setw(12) << report.seconds * 1000;
  std::cout << (report.error.empty() ? "" : "  ") << report.error << '\n';
}

void print_result(const PlanResult& result) {
  std::cout << std::fixed << std::setprecision(2)
            << "strategy                            peak bytes          ms\n";
  for (const StrategyReport& report : result.reports) print_strategy(report);
  std::cout << result.offsets.size() << " buffers: peak " << result.peak << " bytes, bound "
            << result.bound;
  if (result.peak > result.bound) {
    std::cout << " (" << 100.0 * (result.peak - result.bound) / result.bound << "% over)";
  }
  std::cout << (result.proven_optimal ? ", proven optimal\n" : ", not proven optimal\n")
            << std::flush;
}

// Returns the exit status.
int explain_capacity(const PlanResult& result, std::uint64_t capacity, bool interrupted) {
  if (result.peak <= capacity) return 0;
  if (result.proven_bound > capacity) {
    std::cerr << "memplan: a capacity of " << capacity << " bytes is proven impossible: any plan "
              << "needs at least " << result.proven_bound << '\n';
    return exit_impossible;
  }
  const bool searched = result.reports.size() > 1 || result.reports.front().name == "exact";
  std::cerr << "memplan: "
            << (interrupted ? "interrupted"
                : searched  ? "ran out of time"
                            : "the strategy ended")
            << " with no plan that fits " << capacity << " bytes; one may exist, and the best "
            << "found needs " << result.peak << '\n';
  return exit_undecided;
}

PlanResult plan_with_progress(const std::vector<Buffer>& buffers, PlanOptions options) {
  Progress progress;
  options.on_progress = [&](std::uint64_t peak) {
    progress.update("the best plan so far needs " + std::to_string(peak) +
                    " bytes; Ctrl-C keeps it");
  };
  return plan_buffers(buffers, options);
}

void run_plan(PlanArguments arguments) {
  PlanOptions& options = arguments.options;
  if (arguments.seconds) options.time_limit = std::chrono::duration<double>(*arguments.seconds);
  std::vector<BufferSet> sets = load_buffer_sets(arguments.input);
  check_can_save(sets, arguments.output);
  if (sets.size() == 1 && sets[0].trace && !sets[0].offsets) {
    check_output(arguments.output, {arguments.input});
  }
  const bool is_plan_file = sets.empty() || (sets[0].trace && sets[0].offsets);
  auto requests = (is_plan_file ? load_plan_file(arguments.input) : PlanFile()).requests;
  options.stop = stop_on_interruption();
  for (BufferSet& set : sets) {
    PlanResult result = plan_with_progress(set.buffers, options);
    print_result(result);
    const bool interrupted = interrupting_signal() != 0;
    const int status = explain_capacity(result, options.capacity.value_or(UINT64_MAX), interrupted);
    if (status != 0 && !interrupted) throw CLI::RuntimeError(status);
    set.offsets = std::move(result.offsets);
  }
  save_planned_sets(std::move(sets), arguments.output, std::move(requests));
  if (interrupting_signal() != 0) {
    std::cerr << "memplan: interrupted; the best plan so far is in " << arguments.output << '\n';
    throw CLI::RuntimeError(exit_signal_base + interrupting_signal());
  }
}

}  // namespace

void add_plan_command(CLI::App& app) {
  const auto arguments = std::make_shared<PlanArguments>();
  std::vector<std::string> strategies = strategy_names();
  strategies.insert(strategies.begin(), "suite");
  CLI::App* command = app.add_subcommand("plan", "Give each buffer of a trace an offset");
  command->add_option("TRACE", arguments->input, "JSON, or CSV if the name ends in .csv")
      ->required();
  command->add_option("-o,--output", arguments->output, "The plan to write, as JSON or CSV")
      ->type_name("PLAN")
      ->required();
  command
      ->add_option("--strategy", arguments->options.strategy,
                   "One of: " + CLI::detail::join(strategies, ", "))
      ->type_name("NAME")
      ->capture_default_str();
  command
      ->add_option("--capacity", arguments->options.capacity,
                   "Search until a plan fits; exit 2 if none can, and 3 if time runs out")
      ->type_name("BYTES")
      ->transform(CLI::AsSizeValue(/*kb_is_1000=*/false).description(""))
      // It runs first: older versions of CLI11 read a negative size as a huge one.
      ->transform(CLI::Validator(
          [](const std::string& text) {
            return text.find('-') != std::string::npos ? "it must not be negative" : "";
          },
          ""));
  command->add_option("--time-limit", arguments->seconds, "Search for at most this long")
      ->type_name("SECONDS");
  command->add_flag("--all", arguments->options.run_all,
                    "Run every strategy even after the goal is met, to compare them");
  command->callback([arguments] { run_plan(*arguments); });
}

}  // namespace memplan::cli
