#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

#include "compare/arms.h"
#include "resident.h"

// What a comparison records. For a whole program, one run of it is a process, a turn and a request.

namespace memplan::cli {

struct Turn {
  std::vector<double> seconds;  ///< Of each request.
  double wall_seconds = 0;
  double cpu_seconds = 0;
  double faults = 0;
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
  std::vector<Turn> lead_ins;  ///< Untimed, just after each stop.
  /// Pairs of the seconds for which it had served, and its anonymous memory then.
  std::vector<std::pair<double, std::uint64_t>> curve;
  /// Hashes of outputs. All in the same process are of the same requests.
  std::vector<nlohmann::json> checks;
  nlohmann::json stats_before_turns;  ///< Null without memplan.
  nlohmann::json stats;
  std::vector<std::string> findings;
};

struct Measured {
  Arm arm;
  std::string status = "ok";  ///< Or "missing" or "failed".
  std::string problem;
  std::string malloc;  ///< The file that served it.
  std::vector<ProcessRecord> processes;
};

/// What was compared, and how.
struct Subject {
  nlohmann::json settings;  ///< Members of the results.
  bool is_program = false;
  int workers = 1;
};

}  // namespace memplan::cli
