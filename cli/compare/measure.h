#pragma once

#include <string>
#include <vector>

#include "compare/arms.h"

namespace memplan::cli {

struct Method {
  int warm_up_requests = 0;
  int rounds = 30;
  double round_seconds = 0.1;
};

/// One arm's replies from its worker.
struct Measured {
  Arm arm;
  std::string status = "ok";  ///< Or "missing" or "failed".
  std::string problem;
  nlohmann::json loaded;
  nlohmann::json warm_up;
  nlohmann::json before_rounds;
  std::vector<nlohmann::json> rounds;
  nlohmann::json after_rounds;
  std::vector<nlohmann::json> checks;  ///< The same requests twice, with their outputs' hashes.
};

/// Runs each arm in a process of its own, one at a time, in short rounds of the same requests.
/// Throws Error if the default arm fails: then the model or its inputs are the cause.
std::vector<Measured> measure(const Job& job, const std::vector<Arm>& arms, const Method& method);

}  // namespace memplan::cli
