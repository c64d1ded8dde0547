#pragma once

#include <cstdint>
#include <span>

#include "memplan/trace.h"

namespace memplan::detail {

/// The trace to plan next for a shape class. Equal events are widened to fit both requests.
/// Traces through different graph nodes are joined end to end. Otherwise `fresh` stands alone.
Trace merge_traces(const Trace& planned, Trace fresh, std::uint64_t max_events);

/// Restates a trace for a smaller request, because a plan can stretch but not shrink. A size that
/// is in `constant_sizes`, which are sorted, does not follow the inputs.
void shrink_to(Trace& trace, std::uint64_t elements, std::span<const std::uint64_t> constant_sizes);

/// Leaves room in each allocation for other shapes: 2% in one as large as the peak, and up to
/// 100% in small ones. Those come from late layers, whose rounded sizes follow the inputs least.
void pad_for_other_shapes(Trace& trace);

/// Equal for traces whose events come in the same order.
std::uint64_t order_hash(const Trace& trace);

}  // namespace memplan::detail
