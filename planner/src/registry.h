#pragma once

#include <string_view>
#include <vector>

#include "memplan/strategy.h"

namespace memplan {

/// Both parts live as long as the process.
struct NamedStrategy {
  std::string_view name;
  const Strategy* strategy = nullptr;
};

/// In the suite's order: our heuristics, the user's strategies, and last the exact search.
std::vector<NamedStrategy> all_strategies();

}  // namespace memplan
