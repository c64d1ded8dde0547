#pragma once

#include "budget.h"
#include "memplan/strategy.h"
#include "timeline.h"

namespace memplan {

enum class GreedyOrder : std::uint8_t { size, lifetime, breadth };
enum class GapChoice : std::uint8_t { first, smallest };

Solution plan_naive(const Problem& problem);
Solution plan_linear_scan(const Problem& problem);
Solution plan_greedy(const Problem& problem, GreedyOrder order, GapChoice choice);
Solution plan_storage_groups(const Problem& problem);
Solution plan_by_reordering(const Problem& problem);
Solution plan_exact(const Problem& problem);

/// Returns nothing if the budget runs out.
std::optional<Offsets> place_greedily(std::span<const Buffer> buffers, const Timeline& timeline,
                                      GreedyOrder order, GapChoice choice, Budget& budget);
std::optional<Offsets> place_in_order(std::span<const Buffer> buffers, const Timeline& timeline,
                                      std::span<const Index> order, GapChoice choice,
                                      Budget& budget);

/// Sets the offsets of pinned buffers, and returns the first byte above them all.
Bytes place_pins(std::span<const Buffer> buffers, Offsets& offsets);

}  // namespace memplan
