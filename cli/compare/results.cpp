#include "compare/results.h"

#include <algorithm>
#include <iomanip>
#include <sstream>

#include "base/range.h"
#include "compare/figures.h"
#include "compare/verdict.h"
#include "mallocs.h"
#include "units.h"

namespace memplan::cli {
namespace {

using nlohmann::json;

json memplan_results(const ProcessRecord& process, const Subject& subject) {
  const json& stats = process.stats;
  const auto in_turns = [&](const char* field) {
    return stats[field].get<double>() - process.stats_before_turns[field].get<double>();
  };
  json results = {
      {"planned_share", planned_share(in_turns("planned_bytes"), in_turns("unplanned_bytes"))},
      {"borrowed_share", in_turns("borrowed_bytes") / std::max(in_turns("planned_bytes"), 1.0)},
      {"waited_share", in_turns("waits") / std::max(in_turns("runs"), 1.0)},
      {"wait_seconds_per_request", in_turns("wait_seconds") / std::max(in_turns("runs"), 1.0)},
      {"stats", stats}};
  if (subject.is_program) return results;
  results["outside_c10_bytes"] =
      detail::less(process.turns.back().at_end.anonymous_bytes,
                   process.loaded.anonymous_bytes + stats["pool_bytes"].get<std::uint64_t>());
  return results;
}

// Whether the same requests gave the same outputs. A model serves them twice in each process, and a
// program once in each.
bool repeats_itself(const Measured& arm, const Subject& subject) {
  return std::ranges::all_of(arm.processes, [&](const ProcessRecord& process) {
    return process.hashes.back() ==
           (subject.is_program ? arm.processes[0] : process).hashes.front();
  });
}

// Static Runtime rewrites the graph, so memplan on top of it is held to Static Runtime's outputs.
const Measured& reference_for(const Measured& arm, const std::vector<Measured>& arms) {
  const auto plain = std::ranges::find_if(arms, [&](const Measured& other) {
    return other.status == "ok" && other.arm.use_static_runtime && !other.arm.use_memplan;
  });
  return arm.arm.use_static_runtime && arm.arm.use_memplan && plain != arms.end() ? *plain
                                                                                  : arms[0];
}

std::string outputs_of(const Measured& arm, const Measured& base, const Subject& subject) {
  if (std::ranges::equal(arm.processes, base.processes, {}, &ProcessRecord::hashes,
                         &ProcessRecord::hashes)) {
    return "identical";
  }
  if (!repeats_itself(base, subject)) return "not comparable";
  if (arm.difference && arm.difference->is_rounding) {
    std::ostringstream text;
    text << "within " << std::scientific << std::setprecision(1) << arm.difference->share;
    return text.str();
  }
  return arm.arm.use_static_runtime != base.arm.use_static_runtime ? "other kernels" : "different";
}

// A shell's line that runs the user's service as this arm ran.
std::string command_for(const Measured& measured, const Subject& subject) {
  Variables variables = measured.arm.variables;
  // Where a malloc was found here says nothing about where the service runs.
  const bool is_path = measured.arm.malloc.find('/') != std::string::npos;
  if (!measured.arm.malloc.empty()) {
    variables["LD_PRELOAD"] = is_path ? measured.malloc : measured.malloc.filename();
  }
  std::string line;
  for (const auto& [name, value] : variables) line += name + "=" + quoted_for_shell(value) + " ";
  // exec finds calls of TorchScript and of nn.Module, but not those of a package.
  const bool needs_exec = measured.arm.use_memplan && !is_package(subject.settings);
  return line + (needs_exec ? "memplan exec -- " : "") + subject.command;
}

std::string counted(const json& count, const std::string& one, const std::string& many) {
  return count.dump() + " " + (count == 1 ? one : many);
}

std::string method_of(const json& results) {
  const std::string intervals = " Ratios are given with their 95% intervals.";
  if (results["is_program"]) {
    return "Each arm ran the program " + results["rounds"].dump() + " times." + intervals;
  }
  return "Each arm served " + results["rounds"].dump() + " rounds of " +
         results["requests_per_round"].dump() + " requests in " +
         counted(results["processes"], "process", "processes, one after another") + ". It had " +
         counted(results["workers"], "serving thread", "serving threads") + " and " +
         counted(results["threads"], "intra-op thread", "intra-op threads") + "." + intervals;
}

json arm_results(const Measured& arm, const std::vector<Measured>& arms, const Subject& subject) {
  const Measured& base = arms[0];
  const Measured& memplan = arms[1];
  json result = {{"name", arm.arm.name}, {"status", arm.status}};
  if (arm.status != "ok") {
    result["problem"] = arm.problem;
    return result;
  }
  result.update(figures_of(arm, subject));
  result["malloc"] = arm.malloc.filename();
  result["command"] = command_for(arm, subject);
  result["outputs"] = outputs_of(arm, reference_for(arm, arms), subject);
  if (arm.difference) result["largest_difference"] = arm.difference->share;
  if (&arm != &base) result["against_default"] = ratios_of(arm, base, subject);
  if (&arm != &memplan && memplan.status == "ok") {
    result["memplan_against"] = ratios_of(memplan, arm, subject);
  }
  if (arm.arm.use_memplan) result["memplan"] = memplan_results(arm.processes.back(), subject);
  return result;
}

json notes_of(const std::vector<Measured>& arms, const Subject& subject) {
  const Measured& base = arms[0];
  json notes = json::array();
  if (!repeats_itself(base, subject)) {
    notes.push_back(subject.is_program
                        ? "The program's output differs from run to run, so it was not compared."
                        : "The model differs from itself on the same inputs: it is random or keeps "
                          "state.");
  }
  if (arms[1].status == "ok") {
    std::ranges::copy(arms[1].processes.back().findings, std::back_inserter(notes));
  }
  if (base.processes.size() == 1) {
    notes.push_back(
        "Each arm ran in one process, and another may be faster or slower than the intervals say. "
        "--processes 5 shows by how much.");
  }
  if (!base.processes[0].has_exact_peak) {
    notes.push_back("This system keeps no mark of a process's peak, so peak RSS is from samples.");
  }
  if (preloads_a_malloc()) {
    notes.push_back("LD_PRELOAD names a malloc, which no arm inherited. --against takes its path.");
  }
  for (const Measured& arm : arms) {
    if (arm.status == "ok" && arm.arm.wants_huge_pages && !subject.is_program &&
        arm.processes.back().huge_page_bytes == 0) {
      notes.push_back(arm.arm.name +
                      " got no huge pages: its tensors are small, or the system "
                      "or its version has none.");
    }
  }
  return notes;
}

}  // namespace

json results_of(const Subject& subject, const std::vector<Measured>& arms) {
  const ProcessRecord& first = arms[0].processes[0];
  json each = json::array();
  for (const Measured& arm : arms) each.push_back(arm_results(arm, arms, subject));
  json results = {{"format", "memplan-comparison"},
                  {"version", 2},
                  {"is_program", subject.is_program},
                  {"workers", subject.workers},
                  {"error_rate", subject.error_rate},
                  {"warm_up_requests", first.warm_up.seconds.size()},
                  {"processes", arms[0].processes.size()},
                  {"rounds", each[0]["round_latency_seconds"].size()},
                  {"requests_per_round", first.turns[0].seconds.size()},
                  {"notes", notes_of(arms, subject)},
                  {"arms", std::move(each)}};
  results.update(subject.settings);
  results["method"] = method_of(results);
  if (const std::optional<std::size_t> peer = fastest_peer_in(results)) {
    results["fastest_peer"] = arms[*peer].arm.name;
    for (std::size_t index = 0; index < arms.size(); ++index) {
      if (arms[index].status != "ok" || index == *peer) continue;
      results["arms"][index]["against_fastest_peer"] = ratios_of(arms[index], arms[*peer], subject);
    }
  }
  results.update(verdict_of(results));
  return results;
}

}  // namespace memplan::cli
