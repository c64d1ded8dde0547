#pragma once

#include <string>
#include <vector>

#include "compare/arms.h"

namespace memplan::cli {

struct Method {
  int warm_up_requests = 0;
  int rounds = 30;  ///< Over all of an arm's processes.
  double round_seconds = 0.1;
  int processes = 0;  ///< For each arm, one after another. 0 chooses by what a start costs.
  bool fetch_plans = false;
};

/// The replies of one worker process.
struct Replies {
  nlohmann::json loaded;
  nlohmann::json warm_up;
  nlohmann::json stats_before_rounds;
  std::vector<nlohmann::json> rounds;
  nlohmann::json stats_after_rounds;
};

struct Measured {
  Arm arm;
  std::string status = "ok";  ///< Or "missing" or "failed".
  std::string problem;
  std::vector<Replies> processes;
  std::vector<nlohmann::json> checks;  ///< The same requests twice, with their outputs' hashes.
  std::string plans;                   ///< The text of a plan file, if the method asks for it.
};

/// Runs each arm in processes of its own, one at a time, in short rounds of the same requests.
/// Throws Error if the default arm fails: then the model or its inputs are the cause.
std::vector<Measured> measure(const Job& job, const std::vector<Arm>& arms, const Method& method);

}  // namespace memplan::cli
