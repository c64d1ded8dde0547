#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

#include "compare/arms.h"
#include "compare/difference.h"
#include "resident.h"
#include "worker_process.h"

// What a comparison records. For a whole program, one run of it is a process, a turn and a request.

namespace memplan::cli {

/// One arm's part of a round.
struct Turn : Served {
  Resident at_end;
};

struct ProcessRecord {
  Resident loaded;
  std::uint64_t peak_bytes = 0;
  std::optional<std::uint64_t> idle_bytes;
  std::uint64_t huge_page_bytes = 0;
  bool has_exact_peak = true;
  Turn warm_up;
  std::vector<Turn> turns;
  /// Pairs of the seconds for which it had served, and its anonymous memory then.
  std::vector<std::pair<double, std::uint64_t>> curve;
  /// The hashes of the outputs, for each of the times that the same requests were served.
  std::vector<std::vector<std::uint64_t>> hashes;
  nlohmann::json stats_before_turns;  ///< Null without memplan.
  nlohmann::json stats;
  std::vector<std::string> findings;
};

/// An arm, and what has been recorded of it.
struct Measured {
  Arm arm;
  Variables variables;        ///< For its processes.
  std::string status = "ok";  ///< Or "missing" or "failed".
  std::string problem;
  std::filesystem::path malloc;  ///< The library that serves it.
  std::vector<ProcessRecord> processes;
  /// From the default arm's outputs. Set if it has split_batches, and their bits differed.
  std::optional<Difference> difference;
};

/// What was compared, and how.
struct Subject {
  nlohmann::json settings;  ///< Members of the results.
  bool is_program = false;
  int workers = 1;
  std::string command = "YOUR_COMMAND";  ///< For advice, in a shell's syntax.
  double error_rate = 0;                 ///< Of each interval.
};

}  // namespace memplan::cli
