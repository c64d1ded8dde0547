#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "memplan/strategy.h"

namespace memplan {

/// When the suite calls on a strategy.
enum class Role : std::uint8_t {
  opening,   ///< First, to give a short search its start.
  regular,   ///< If that search has not met the goal.
  reserve,   ///< Likewise, but by default not on large inputs.
  improver,  ///< It goes on for as long as it is let, and proves nothing.
  search,
};

/// The name and the strategy live as long as the process.
struct NamedStrategy {
  std::string_view name;
  const Strategy* strategy = nullptr;
  Role role = Role::reserve;
};

/// Our heuristics, the user's strategies, and last the exact search.
std::vector<NamedStrategy> all_strategies();

}  // namespace memplan
