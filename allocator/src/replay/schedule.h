#pragma once

#include <cstdint>
#include <unordered_map>
#include <vector>

#include "base/range.h"
#include "memplan/plan.h"

namespace memplan::detail {

/// A verified plan, laid out for replay. Immutable, and shared by all runs of its class.
struct Schedule {
  /// One event, with all that a hit needs.
  struct Step {
    enum class Kind : std::uint8_t { slice, outliving, free, node, end };

    Range range;
    std::uint64_t top = 0;  ///< No slot that is live after this step, or comes later, is higher.
    std::uint32_t id = 0;   ///< As Event::id.
    Kind kind = Kind::end;
  };

  /// One allocation. Its range is empty if it outlived the traced run.
  struct Slot {
    Range range;
    float log2_size = 0;
    std::uint32_t step = 0;
    std::uint32_t free_step = 0;
    std::uint32_t next_after_free = 0;  ///< The first allocation that follows this one's free.
  };

  /// The allocations [first_slot, end_slot) that one execution of a graph node made.
  struct Visit {
    std::uint32_t first_slot = 0;
    std::uint32_t end_slot = 0;
  };

  /// Throws Error unless the verifier accepts the plan. There is no other way to a Schedule.
  explicit Schedule(Plan unverified);

  Plan plan;
  std::uint64_t arena_bytes = 0;
  std::uint64_t bound_bytes = 0;
  std::uint64_t slot_bytes = 0;  ///< The sum over all slots.
  std::vector<Step> steps;       ///< The last is Kind::end.
  std::vector<Slot> slots;
  std::vector<std::uint32_t> slots_by_size;  ///< One slot for each distinct range.
  std::unordered_map<std::uint32_t, std::vector<Visit>> visits;  ///< By node.
};

}  // namespace memplan::detail
