#include "replay/replay.h"

#include <algorithm>

#include "replay/borrowing.h"

namespace memplan::detail {
namespace {

// This bounds the work of one deviation.
constexpr std::size_t max_visits_tried = 16;

// A run that departs from its plan may have this many more slices live than twice the plan's.
constexpr std::size_t spare_live_slices = 64;

// Out of step, the matcher may be a little ahead of the run. So the top falls only to what the plan
// needed this many allocations earlier.
constexpr std::uint32_t top_lag = 3;

}  // namespace

const Schedule::Step Replay::out_of_step;

Replay::Replay(const Schedule& schedule, Tally& tally)
    : step_(schedule.steps.data()),
      top_(schedule.arena_bytes),
      tally_(tally),
      schedule_(schedule),
      matcher_(schedule) {
  live_.reserve(2 * schedule.order->max_live_slices + spare_live_slices);
}

void Replay::count(Deviation reason, std::uint32_t slot) {
  const auto& allocations = schedule_.plan.trace.allocations;
  tally_.count(reason, slot < allocations.size() ? allocations[slot].origin : no_origin);
}

// Lists the slices that the steps so far left live, and tells the matcher where the run is. With
// graph nodes, the matcher is confined to the allocations of the current one.
void Replay::leave_step() {
  if (!in_step()) return;
  const auto done = static_cast<std::uint32_t>(step_ - schedule_.steps.data());
  const auto& slots = schedule_.slots;
  std::uint32_t next = 0;
  for (; next < slots.size() && slots[next].step < done; ++next) {
    if (slots[next].free_step >= done) live_.insert({schedule_.range_of(next), next});
  }
  Schedule::Visit visit{0, static_cast<std::uint32_t>(slots.size())};
  if (!schedule_.visits.empty()) {
    const auto* step = step_;
    for (visit.end_slot = next; step->kind != Kind::node && step->kind != Kind::end; ++step) {
      if (step->kind != Kind::free) ++visit.end_slot;
    }
    visit.first_slot = next;
    for (step = step_; step != schedule_.steps.data() && step[-1].kind != Kind::node; --step) {
      if (step[-1].kind != Kind::free) --visit.first_slot;
    }
  }
  matcher_.resume(next, visit);
  step_ = &out_of_step;
}

// Every slice that is made out of step passes this check. The size is compared by itself, in case
// the sum overflowed, and a full list would have to use the heap.
bool Replay::occupy(std::uint64_t offset, std::uint64_t size, std::uint32_t matched) {
  const Range range = {offset, offset + round_up(size, slot_alignment)};
  if (size > top_ || range.end > top_ || live_.is_full() || !live_.is_free(range)) return false;
  live_.insert({range, matched});
  tally_.planned_bytes += size;
  return true;
}

std::uint64_t Replay::borrow(std::uint64_t size, std::uint32_t matched) {
  const std::optional<Loan> loan = propose_loan(schedule_, live_, top_, matcher_.next(), size);
  if (!loan || !occupy(loan->offset, size, matched)) return no_offset;
  if (loan->slot != no_slot && matched == no_slot) matcher_.hint(loan->slot + 1);
  tally_.borrowed_bytes += size;
  return loan->offset;
}

std::uint64_t Replay::allocate(std::uint64_t size) {
  if (std::uint64_t offset = 0; allocate_in_step(size, offset)) return offset;
  if (step_->kind == Kind::outliving) {
    ++step_;
    return placed_apart;
  }
  leave_step();
  const std::uint32_t expected = matcher_.next();
  const std::uint32_t slot = matcher_.match(size);
  if (slot == no_slot) {
    count(Deviation::extra_allocation, expected);
    return borrow(size, slot);
  }
  if (slot != expected) {
    count(slot > expected ? Deviation::missing_allocation : Deviation::extra_allocation, expected);
  }
  const Range range = schedule_.range_of(slot);
  if (range.empty()) return placed_apart;
  if (size <= range.size() && occupy(range.begin, size, slot)) return range.begin;
  count(size > range.size() ? Deviation::oversized : Deviation::late_free, slot);
  return borrow(size, slot);
}

Range Replay::free(std::uint64_t offset) {
  if (const Range range = step_->range; free_in_step(offset)) return range;
  leave_step();
  const Slice slice = live_.erase(offset);
  const std::uint32_t next = matcher_.next();
  if (slice.slot != no_slot) {
    const std::uint32_t traced_next = schedule_.slots[slice.slot].next_after_free;
    if (traced_next > next) count(Deviation::early_free, slice.slot);
    matcher_.hint(traced_next);
  }
  if (next > top_lag) {
    const std::uint64_t needed = schedule_.steps[schedule_.slots[next - top_lag].step].top;
    top_ = std::min(top_, std::max(needed, live_.top()));
  }
  return slice.range;
}

Range Replay::free_remote(std::uint64_t offset) {
  leave_step();
  const Slice slice = live_.erase(offset);
  count(Deviation::remote_free, slice.slot);
  return slice.range;
}

// Prefers the visit that comes next, then any whose slots are free: in a loop, that is an earlier
// iteration with the same live slices.
void Replay::seek(std::uint32_t node) {
  if (schedule_.visits.empty()) return;
  leave_step();
  const auto found = schedule_.visits.find(node);
  if (found == schedule_.visits.end()) {
    matcher_.resume(matcher_.next(), {});
    return;
  }
  const auto& visits = found->second;
  const std::size_t upcoming =
      std::ranges::lower_bound(visits, matcher_.next(), {}, &Schedule::Visit::first_slot) -
      visits.begin();
  const auto is_free = [&](Schedule::Visit visit) {
    for (std::uint32_t slot = visit.first_slot; slot < visit.end_slot; ++slot) {
      const Range range = schedule_.range_of(slot);
      if (!range.empty() && !live_.is_free(range)) return false;
    }
    return visit.first_slot < visit.end_slot;
  };
  Schedule::Visit chosen = visits[upcoming % visits.size()];
  for (std::size_t tried = 0; tried < std::min(visits.size(), max_visits_tried); ++tried) {
    if (const auto visit = visits[(upcoming + tried) % visits.size()]; is_free(visit)) {
      chosen = visit;
      break;
    }
  }
  matcher_.resume(chosen.first_slot, chosen);
}

LiveSlices& Replay::finish() {
  if (in_step() && step_->kind == Kind::end) return live_;
  leave_step();
  // With nodes, a run that ends early took another branch, which is no deviation.
  if (schedule_.visits.empty() && matcher_.next() < schedule_.slots.size()) {
    count(Deviation::missing_allocation, matcher_.next());
  }
  return live_;
}

bool Replay::check_invariants() const {
  std::uint64_t end = 0;
  for (const Slice& slice : live_) {
    if (slice.range.begin < end || slice.range.empty()) return false;
    end = slice.range.end;
  }
  return end <= top_ && (!in_step() || end == 0);
}

}  // namespace memplan::detail
