#pragma once

#include <cstdint>

#include "pool/live_slices.h"
#include "replay/matcher.h"
#include "replay/schedule.h"
#include "replay/tally.h"

namespace memplan::detail {

/// Hands out the slots of one run's arena, as offsets, and knows which are live. Only the run's
/// thread uses it. After construction it takes no lock and uses no heap.
///
/// While every event has matched the schedule, the live slices are the traced ones, so the next
/// slot is free by the verifier's proof. From the first event that does not match, the live slices
/// are listed. The matcher and borrowing then only propose places, and occupy() checks each one
/// against that list.
class Replay {
 public:
  /// What allocate() gives when the allocation must be served another way: because it found no
  /// slot, or because the plan gives it none.
  static constexpr std::uint64_t no_offset = UINT64_MAX;
  static constexpr std::uint64_t placed_apart = UINT64_MAX - 1;
  static constexpr bool is_offset(std::uint64_t result) { return result < placed_apart; }

  Replay(const Schedule& schedule, Tally& tally);

  /// No slice is, or will be, at or above this offset. It only falls.
  std::uint64_t top() const { return top_; }

  /// Zero while the run is in step.
  std::uint64_t listed_bytes() const { return live_.bytes(); }

  /// Succeeds if the run is in step and the next step is a slot that holds `size`.
  bool allocate_in_step(std::uint64_t size, std::uint64_t& offset) {
    const Range range = step_->range;
    if (step_->kind != Kind::slice || size > range.size()) return false;
    ++step_;
    tally_.planned_bytes += size;
    offset = range.begin;
    return true;
  }

  /// Succeeds if the run is in step and the next step frees the slice at `offset`.
  bool free_in_step(std::uint64_t offset) {
    if (step_->kind != Kind::free || step_->range.begin != offset) return false;
    top_ = step_->top;
    ++step_;
    return true;
  }

  /// The offset of a new slice, if is_offset() holds for it.
  std::uint64_t allocate(std::uint64_t size);

  /// Frees the live slice at `offset`, and returns the bytes that it held.
  Range free(std::uint64_t offset);
  Range free_remote(std::uint64_t offset);

  /// Notes that a graph node starts: the following allocations take its slots.
  void enter_node(std::uint32_t node) {
    if (step_->kind == Kind::node && step_->id == node) {
      ++step_;
    } else {
      seek(node);
    }
  }

  /// The slices that are still live, at the end of the run.
  LiveSlices& finish();
  /// Counts a deviation against the operator that made `slot`, which may be no_slot.
  void count(Deviation reason, std::uint32_t slot);

  bool check_invariants() const;

 private:
  using Kind = Schedule::Step::Kind;

  bool in_step() const { return step_ != &out_of_step; }
  void leave_step();
  void seek(std::uint32_t node);
  bool occupy(std::uint64_t offset, std::uint64_t size, std::uint32_t matched);
  std::uint64_t borrow(std::uint64_t size, std::uint32_t matched);

  static const Schedule::Step out_of_step;  // Matches no event.

  const Schedule::Step* step_;
  std::uint64_t top_;
  Tally& tally_;
  const Schedule& schedule_;
  LiveSlices live_;  // Empty while in step.
  Matcher matcher_;
};

}  // namespace memplan::detail
