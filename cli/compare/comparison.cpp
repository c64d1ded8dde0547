#include "compare/comparison.h"

#include <algorithm>
#include <numeric>

#include "mallocs.h"
#include "memplan/error.h"

namespace memplan::cli {

Comparison::Comparison(const std::vector<Arm>& arms, std::uint64_t seed) : random_(seed) {
  check_resident_is_known();
  for (const Arm& arm : arms) {
    Measured& result = results_.emplace_back(Measured{.arm = arm});
    const std::optional<Variables> variables = variables_of(arm);
    if (!variables) {
      result.status = "missing";
      result.problem = arm.malloc + " is not installed, or does not replace malloc";
      continue;
    }
    result.variables = *variables;
    const MallocFacts facts = probe_malloc(*variables);
    result.malloc = facts.library;
    if (arm.never_purges && !facts.keeps_freed_memory) {
      result.status = "failed";
      result.problem = "the allocator ignored its tuning";
    }
  }
}

void Comparison::each_arm(const std::string& stage,
                          const std::function<void(Measured&, std::size_t)>& step) {
  std::vector<std::size_t> order(results_.size());
  std::iota(order.begin(), order.end(), 0);
  if (!default_leads_) std::shuffle(order.begin(), order.end(), random_);
  for (const std::size_t index : order) {
    Measured& result = results_[index];
    if (result.status != "ok") continue;
    progress_.update(stage + ": " + result.arm.name);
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
