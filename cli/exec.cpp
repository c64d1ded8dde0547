#include <CLI/CLI.hpp>
#include <iostream>
#include <regex>

#include "commands.h"
#include "exec/session.h"
#include "exec/signals.h"
#include "exec/summary.h"
#include "mallocs.h"
#include "memplan/error.h"
#include "memplan/exec_report.h"
#include "option_flags.h"

namespace memplan::cli {
namespace {

struct ExecArguments {
  Variables options;
  std::string malloc;
  std::vector<std::string> requests;
};

int exec(const ExecArguments& arguments, const std::vector<std::string>& program) {
  if (program.empty()) throw Error("give a program to run: memplan exec -- COMMAND");
  check_option_flags(arguments.options);
  Variables variables = arguments.options;
  if (!arguments.malloc.empty()) {
    if (const auto library = choose_malloc(arguments.malloc)) {
      variables["LD_PRELOAD"] = preloading(*library, preloads_but_mallocs());
    } else {
      std::cerr << "memplan: --malloc auto found no tcmalloc, mimalloc or jemalloc, so the program "
                   "keeps its own\n";
    }
  }
  for (const std::string& target : arguments.requests) {
    if (!std::regex_match(target, std::regex(R"([^\s:]+:[^\s:]+)"))) {
      throw Error("--request is '" + target + "', but must be like package.module:function");
    }
    variables[detail::exec_requests_variable] += target + " ";
  }
  ExecSession session;
  SpillProgress progress;
  std::set<std::string> said;  // A service may run for weeks before there is a summary.
  const int status = run_and_relay_signals(program, session.added_to(variables), [&] {
    progress.note(session.collect(), std::cerr);
    for (const std::string& reason : session.events().refusals) {
      if (said.insert(reason).second) std::cerr << "memplan: cannot plan: " << reason << '\n';
    }
  });
  const ExecReport report = session.report();
  print_summary(report, std::cerr);
  for (const std::string& target : arguments.requests) {
    if (report.found_requests.contains(target)) continue;
    std::cerr << "memplan: --request " << target
              << " had no effect: the program loaded no such Python function\n";
  }
  return status;
}

}  // namespace

void add_exec_command(CLI::App& app, const std::vector<std::string>& program) {
  auto* const command =
      app.add_subcommand("exec", "Run an unmodified program, and plan its calls of models");
  const auto arguments = std::make_shared<ExecArguments>();
  command->footer("memplan exec [OPTIONS] -- COMMAND [ARGUMENT...]");
  command
      ->add_option("--malloc", arguments->malloc,
                   "Also preload tcmalloc, jemalloc, mimalloc or a library's path. auto takes the "
                   "first of those that is installed")
      ->type_name("NAME");
  command
      ->add_option(
          "--request", arguments->requests,
          "Under --memory-limit, make each call of this Python function one request. It may "
          "be given several times")
      ->type_name("MODULE:FUNCTION")
      ->allow_extra_args(false);
  add_option_flags(*command, arguments->options);
  command->allow_extras()->callback([command, arguments, &program] {
    if (command->remaining_size() > 0) {
      throw Error("exec does not know '" + command->remaining().front() +
                  "'. The program comes after --, as in: memplan exec -- COMMAND");
    }
    end_as(exec(*arguments, program));
  });
}

}  // namespace memplan::cli
