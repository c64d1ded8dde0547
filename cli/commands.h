#pragma once

#include <CLI/App.hpp>
#include <string>
#include <vector>

// Each adds one subcommand. Its callback reports failure by throwing: main prints the message.

namespace memplan::cli {

void add_trace_command(CLI::App& app);
void add_plan_command(CLI::App& app);
void add_verify_command(CLI::App& app);
void add_embed_command(CLI::App& app);
void add_compare_command(CLI::App& app, const std::vector<std::string>& program);
void add_size_command(CLI::App& app);
void add_report_command(CLI::App& app);
void add_status_command(CLI::App& app);
void add_exec_command(CLI::App& app, const std::vector<std::string>& program);

}  // namespace memplan::cli
