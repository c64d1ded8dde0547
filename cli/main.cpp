#include <CLI/CLI.hpp>
#include <exception>
#include <iostream>

#include "commands.h"
#include "mallocs.h"

int main(int argc, char** argv) {
  using namespace memplan::cli;
  if (argc == 2 && argv[1] == malloc_probe_flag) {
    print_malloc_facts();
    return 0;
  }
  CLI::App app("Plan the memory of LibTorch inference.", "memplan");
  app.set_version_flag("--version", MEMPLAN_VERSION);
  app.require_subcommand(1);
  // A program to run gets its words untouched, so the parser never sees them.
  std::vector<std::string> program;
  char** const dashes = std::find(argv, argv + argc, std::string_view("--"));
  const std::string_view command = argc > 1 ? argv[1] : "";
  if (dashes != argv + argc && (command == "exec" || command == "compare")) {
    program.assign(dashes + 1, argv + argc);
    argc = static_cast<int>(dashes - argv);
  }
  add_trace_command(app);
  add_plan_command(app);
  add_verify_command(app);
  add_embed_command(app);
  add_compare_command(app, program);
  add_size_command(app);
  add_report_command(app);
  add_status_command(app);
  add_exec_command(app, program);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error);
  } catch (const std::bad_alloc&) {
    std::cerr << "memplan: ran out of memory. Give the command more, or a smaller input\n";
    return 1;
  } catch (const std::exception& error) {
    std::cerr << "memplan: " << error.what() << '\n';
    return 1;
  }
  return 0;
}
