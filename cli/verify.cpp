#include "memplan/verify.h"
#include "memplan/error.h"

#include <CLI/CLI.hpp>
#include <iostream>
#include <memory>

#include "buffer_set.h"
#include "commands.h"

namespace memplan::cli {
namespace {

void run_verify(const std::string& path) {
  std::vector<BufferSet> sets = load_buffer_sets(path);
  if (sets.empty()) std::cout << "valid: no plans\n";
  for (BufferSet& set : sets) {
    if (!set.offsets) throw Error(path + ": " + why_no_plan(set) + "; `memplan plan` makes a plan");
    // A CSV plan's offsets are also its pins, which would raise the bound to the peak.
    for (Buffer& buffer : set.buffers) buffer.pinned_offset.reset();
    std::cout << "valid: " << set.buffers.size() << " buffers, peak "
              << verify_offsets(set.buffers, *set.offsets) << " bytes, bound "
              << lower_bound_of(set.buffers) << '\n';
  }
}

}  // namespace

void add_verify_command(CLI::App& app) {
  const auto path = std::make_shared<std::string>();
  CLI::App* command = app.add_subcommand("verify", "Check that no live buffers of a plan overlap");
  command->add_option("PLAN", *path, "JSON, or CSV if the name ends in .csv")->required();
  command->callback([path] { run_verify(*path); });
}

}  // namespace memplan::cli
