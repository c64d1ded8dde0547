#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "base/range.h"
#include "memplan/plan.h"

namespace memplan::detail {

/// A checked plan, laid out for replay as one step for each event. It is immutable, and all runs
/// that follow it share it. It is either a traced plan, or derived from one for another shape. Both
/// constructors throw Error if buffers that are live together overlap.
struct Schedule {
  /// One event, with all that a hit needs.
  struct Step {
    enum class Kind : std::uint8_t { slice, outliving, free, node, end };

    Range range;
    std::uint64_t top = 0;  ///< No slot that is live after this step, or comes later, is higher.
    std::uint32_t id = 0;   ///< As Event::id.
    Kind kind = Kind::end;
  };

  /// One allocation.
  struct Slot {
    std::uint32_t step = 0;
    std::uint32_t free_step = 0;        ///< Zero if it outlived the traced run.
    std::uint32_t next_after_free = 0;  ///< The first allocation that follows this one's free.
  };

  /// The allocations [first_slot, end_slot) that one execution of a graph node made.
  struct Visit {
    std::uint32_t first_slot = 0;
    std::uint32_t end_slot = 0;
  };

  /// What a derived schedule shares with its sample.
  struct Order {
    Plan plan;
    std::vector<Slot> slots;
    std::unordered_map<std::uint32_t, std::vector<Visit>> visits;  ///< By node.
    std::size_t max_live_slices = 0;
  };

  /// The most bytes that are live at once: without outputs, and with them.
  struct Loads {
    std::uint64_t bound = 0;
    std::uint64_t peak = 0;
  };

  explicit Schedule(Plan unverified);
  /// The events of `sample` for another shape. `sizes` and `offsets` are by allocation. With
  /// `looping_bytes`, the run keeps its whole arena, which is at least that large.
  Schedule(const Schedule& sample, std::vector<std::uint64_t> its_sizes,
           std::span<const std::uint64_t> offsets, std::optional<std::uint64_t> looping_bytes);

  /// Empty for an allocation that outlived the traced run.
  Range range_of(std::uint32_t slot) const { return steps[slots[slot].step].range; }
  /// True if a run may leave slots unused on purpose, by a branch or a shorter loop.
  bool may_skip_slots() const { return may_loop || !visits.empty(); }
  Loads loads_with(std::span<const std::uint64_t> other_sizes) const;

  const std::shared_ptr<const Order> order;
  const Plan& plan = order->plan;  ///< The sample's, if this is derived.
  const std::vector<Slot>& slots = order->slots;
  const std::unordered_map<std::uint32_t, std::vector<Visit>>& visits = order->visits;

  std::vector<std::uint64_t> sizes;  ///< By allocation.
  std::vector<Step> steps;           ///< The last is Kind::end.
  std::uint64_t arena_bytes = 0;
  std::uint64_t bound_bytes = 0;
  std::uint64_t peak_bytes = 0;    ///< With outputs.
  std::uint64_t slot_bytes = 0;    ///< The sum of the sizes that have a slot.
  std::uint64_t output_bytes = 0;  ///< The sum of the others.
  bool is_derived = false;
  bool may_loop = false;  ///< The run may repeat steps more or less often than the sample did.

 private:
  void list_steps(std::span<const std::uint64_t> offsets, std::uint64_t min_arena_bytes);
  void check_derived_slots() const;
};

/// The most bytes that a trace holds at once, with its outputs.
std::uint64_t peak_bytes_of(const Trace& trace);

}  // namespace memplan::detail
