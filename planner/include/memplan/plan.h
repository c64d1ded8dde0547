#pragma once

#include <cstdint>

#include "memplan/buffer.h"
#include "memplan/export.h"
#include "memplan/trace.h"

namespace memplan {

/// A trace, and an offset for each of buffers_of(trace).
struct Plan {
  Trace trace;
  Offsets offsets;

  bool operator==(const Plan&) const = default;
};

/// Plans a trace with the default suite.
MEMPLAN_API Plan plan_trace(Trace trace);

/// Returns the plan's arena size. Throws Error if its trace or its offsets are unsound.
MEMPLAN_API std::uint64_t verify_plan(const Plan& plan);

}  // namespace memplan
