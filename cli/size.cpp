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
  std::string memory;
  std::string json_path;
};

void size(SizeArguments arguments) {
  resolve_inputs(arguments.job);
  const std::uint64_t memory = detail::parse_count("--memory", arguments.memory);
  const bool prints_json = arguments.json_path == "-";
  if (!arguments.json_path.empty() && !prints_json) {
    check_output(arguments.json_path, files_read_by(arguments.job));
  }
  check_option_flags(arguments.options);
  Survey survey(arguments.job, arguments.options);
  const nlohmann::json capacity = capacity_of(survey, memory);
  if (prints_json) {
    std::cout << to_line(capacity);
    return;
  }
  print_capacity(capacity, std::cout);
  if (!arguments.json_path.empty()) write_whole_file(arguments.json_path, to_line(capacity));
}

}  // namespace

void add_size_command(CLI::App& app) {
  auto* const command =
      app.add_subcommand("size", "Tell which requests fit in some memory, and how many at once");
  const auto arguments = std::make_shared<SizeArguments>();
  add_model_options(*command, arguments->job);
  command->add_option("--memory", arguments->memory, "For the whole process, such as 512M or 1.5G")
      ->type_name("BYTES")
      ->required();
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
