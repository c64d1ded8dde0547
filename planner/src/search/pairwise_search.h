#pragma once

#include "search/packing.h"

namespace memplan {

/// A complete search for buffers with gaps. These can interlock, one above another at one time
/// and below it at the next, which no skyline can express. It is much slower than search_skyline.
/// If the buffers fit, `offsets` receives the plan.
Verdict search_pairwise(std::span<const Buffer> buffers, const Timeline& timeline, Bytes capacity,
                        std::uint64_t effort, SearchContext& context, Offsets& offsets);

}  // namespace memplan
