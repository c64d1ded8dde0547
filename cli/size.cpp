#include <CLI/CLI.hpp>
#include <iostream>

#include "base/options.h"
#include "commands.h"
#include "memplan/error.h"
#include "model_options.h"
#include "option_flags.h"
#include "size/capacity.h"
#include "size/table.h"
#include "whole_file.h"

namespace memplan::cli {
namespace {

struct SizeArguments {
  Job job;
  Variables options;
  std::optional<std::string> memory;
  int workers = 0;
  std::string json_path;
};

void size(SizeArguments arguments) {
  resolve_inputs(arguments.job);
  if (!arguments.memory && arguments.workers == 0) {
    throw Error("give --memory BYTES to see what fits, or --workers N to size a container");
  }
  std::optional<std::uint64_t> memory;
  if (arguments.memory) memory = detail::parse_count("--memory", *arguments.memory);
  const bool prints_json = arguments.json_path == "-";
  if (!arguments.json_path.empty() && !prints_json) {
    check_output(arguments.json_path, files_read_by(arguments.job));
  }
  check_option_flags(arguments.options);
  Survey survey(arguments.job, arguments.options, arguments.workers > 0);
  const nlohmann::json capacity = capacity_of(survey, memory, arguments.workers);
  if (prints_json) {
    std::cout << to_line(capacity);
    return;
  }
  print_capacity(capacity, std::cout);
  if (!arguments.json_path.empty()) write_whole_file(arguments.json_path, to_line(capacity));
}

}  // namespace

void add_size_command(CLI::App& app) {
  auto* const command = app.add_subcommand(
      "size", "Tell which requests fit in some memory, or what a container needs");
  const auto arguments = std::make_shared<SizeArguments>();
  add_model_options(*command, arguments->job);
  command->add_option("--memory", arguments->memory, "For the whole process, such as 512M or 1.5G")
      ->type_name("BYTES");
  command
      ->add_option("--workers", arguments->workers,
                   "Size a container for this many worker processes")
      ->check(CLI::Range(1, 1024));
  command
      ->add_option("--json", arguments->json_path,
                   "Also write the results as JSON. With no file, print only that")
      ->type_name("FILE")
      ->expected(0, 1)
      ->default_str("-");
  add_option_flags(*command, arguments->options);
  command->callback([arguments] { size(*arguments); });
}

}  // namespace memplan::cli
