#pragma once

#include <cstdint>

#include "memplan/trace.h"

namespace memplan::detail {

/// The trace to plan next for a shape class. Equal events are widened to fit both runs.
/// Traces through different graph nodes are joined end to end. Otherwise `fresh` stands alone.
Trace merge_traces(const Trace& planned, Trace fresh, std::uint64_t max_events);

/// Equal for traces whose events come in the same order.
std::uint64_t order_hash(const Trace& trace);

}  // namespace memplan::detail
