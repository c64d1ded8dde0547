#include "memplan/plan.h"

#include "memplan/error.h"
#include "memplan/suite.h"
#include "memplan/verify.h"
#include "size_limits.h"

namespace memplan {

Plan plan_trace(Trace trace) {
  Offsets offsets = plan_buffers(buffers_of(trace)).offsets;
  return {std::move(trace), std::move(offsets)};
}

std::uint64_t verify_plan(const Plan& plan) {
  const std::uint64_t peak = verify_offsets(buffers_of(plan.trace), plan.offsets);
  if (peak > max_arena_bytes) {
    throw Error("the arena of " + std::to_string(peak) + " bytes is past the limit of 2^44");
  }
  return peak;
}

}  // namespace memplan
