#include <CLI/CLI.hpp>
#include <boost/algorithm/string/predicate.hpp>
#include <nlohmann/json.hpp>

#include "commands.h"
#include "model_options.h"
#include "report/chrome_trace.h"
#include "report/page.h"
#include "whole_file.h"

namespace memplan::cli {
namespace {

struct ReportArguments {
  std::string input;
  std::string output;
  std::string requests;
};

void report(const ReportArguments& arguments) {
  check_output(arguments.output, {arguments.input});
  const std::vector<BufferSet> sets = load_buffer_sets(arguments.input);
  std::string title = std::filesystem::path(arguments.input).filename();
  if (!sets.empty() && sets[0].trace && !sets[0].trace->model.empty()) title = sets[0].trace->model;
  const auto requests = arguments.requests.empty()
                            ? nlohmann::json()
                            : nlohmann::json::parse(read_whole_file(arguments.requests, 4 << 20));
  write_whole_file(arguments.output, boost::iends_with(arguments.output, ".json")
                                         ? format_chrome_trace(sets)
                                         : render_page(title, sets, nullptr, requests));
}

}  // namespace

void add_report_command(CLI::App& app) {
  auto* const command = app.add_subcommand("report", "Draw a trace or a plan");
  const auto arguments = std::make_shared<ReportArguments>();
  command->add_option("TRACE_OR_PLAN", arguments->input, "A JSON or CSV file")->required();
  command
      ->add_option("-o,--output", arguments->output,
                   "An HTML page, or a Chrome trace for Perfetto if it ends in .json")
      ->required();
  // For ModelMemory.report() in Python: the JSON of an Explanation.
  command->add_option("--requests", arguments->requests)->group("");
  command->callback([arguments] { report(*arguments); });
}

}  // namespace memplan::cli
