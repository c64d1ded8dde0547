#include "compare/contest.h"

#include <unistd.h>

#include <algorithm>
#include <iostream>
#include <numeric>

#include "memplan/error.h"

namespace memplan::cli {

Contest::Contest(const std::vector<Arm>& arms, std::uint64_t seed) : random_(seed) {
  check_resident_is_known();
  for (const Arm& arm : arms) {
    Measured& result = results_.emplace_back(Measured{.arm = arm});
    const std::optional<Variables> variables = variables_of(arm);
    variables_.push_back(variables.value_or(Variables()));
    if (variables) continue;
    result.status = "missing";
    result.problem = arm.malloc + " is not installed, or does not replace malloc";
  }
}

Contest::~Contest() {
  show("");
}

void Contest::show(const std::string& progress) {
  if (isatty(STDERR_FILENO) != 0) std::cerr << "\r\033[K" << progress << std::flush;
}

void Contest::each_arm(const std::string& stage,
                       const std::function<void(Measured&, std::size_t)>& step) {
  std::vector<std::size_t> order(results_.size());
  std::iota(order.begin(), order.end(), 0);
  if (!default_leads_) std::shuffle(order.begin(), order.end(), random_);
  for (const std::size_t index : order) {
    Measured& result = results_[index];
    if (result.status != "ok") continue;
    show(stage + ": " + result.arm.name);
    try {
      step(result, index);
    } catch (const Error& error) {
      if (index == 0) throw;
      result.status = "failed";
      result.problem = error.what();
      give_up(index);
    }
  }
}

}  // namespace memplan::cli
