#pragma once

#include "search/packing.h"

namespace memplan {

/// A complete search: depth first, with backjumping and randomised restarts. It spends about
/// `effort` work at most. If the items fit, `offsets` receives one for each.
Verdict search_skyline(const Packing& packing, std::uint64_t effort, SearchContext& context,
                       std::vector<Bytes>& offsets);

}  // namespace memplan
