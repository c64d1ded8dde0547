#include <CLI/CLI.hpp>
#include <exception>
#include <iostream>

#include "commands.h"

int main(int argc, char** argv) {
  using namespace memplan::cli;
  CLI::App app("Plan the memory of LibTorch inference.", "memplan");
  app.set_version_flag("--version", MEMPLAN_VERSION);
  app.require_subcommand(1);
  add_plan_command(app);
  add_verify_command(app);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error);
  } catch (const std::exception& error) {
    std::cerr << "memplan: " << error.what() << '\n';
    return 1;
  }
  return 0;
}
