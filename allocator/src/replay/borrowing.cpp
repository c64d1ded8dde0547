#include <algorithm>

#include "replay/replay.h"

// Where an allocation goes when it has no slot, or its slot is taken or too small.

namespace memplan::detail {
namespace {

// Enough to reach back over one turn of a loop, whose slots the next turn can use again.
constexpr std::uint32_t slots_tried_behind = 64;
constexpr std::uint32_t slots_tried_ahead = 16;
// A slot stands in only for an allocation that fills all but one part in this many.
constexpr std::uint64_t tolerated_slack_share = 4;

// These bound the work of one deviation.
constexpr std::size_t max_gaps_tried = 64;
constexpr std::uint32_t slots_foreseen = 8;

// An allocation that would be in the way of this many times its size does more harm than good.
constexpr std::uint64_t max_blocked_ratio = 4;

}  // namespace

std::uint32_t Replay::similar_free_slot(std::uint64_t size) const {
  const std::uint32_t next = matcher_.next();
  const std::uint32_t end = std::min<std::size_t>(next + slots_tried_ahead, schedule_.slots.size());
  const std::uint64_t largest = round_up(size + size / tolerated_slack_share, slot_alignment);
  const auto suits = [&](std::uint32_t slot) {
    return range_of(slot).size() <= largest && can_hold(slot, size);
  };
  for (std::uint32_t slot = next; slot-- > next - std::min(next, slots_tried_behind);) {
    if (suits(slot)) return slot;
  }
  for (std::uint32_t slot = next; slot < end; ++slot) {
    if (suits(slot)) return slot;
  }
  return no_slot;
}

// Of the ends of the highest gaps, the one that is least in the way of the coming slots.
std::uint64_t Replay::least_harmful_gap(std::uint64_t size) const {
  const std::uint32_t end =
      std::min<std::size_t>(matcher_.next() + slots_foreseen, schedule_.slots.size());
  std::uint64_t best = no_offset;
  std::uint64_t least_blocked = max_blocked_ratio * size;
  const auto consider = [&](std::uint64_t offset) {
    std::uint64_t blocked = 0;
    for (std::uint32_t slot = matcher_.next(); slot < end; ++slot) {
      const Range range = range_of(slot);
      if (range.begin < offset + size && offset < range.end) blocked += range.size();
    }
    if (blocked >= least_blocked) return;
    least_blocked = blocked;
    best = offset;
  };
  std::uint64_t ceiling = top_;
  auto above = live_.end();
  for (std::size_t tried = 0; tried < max_gaps_tried && least_blocked > 0; ++tried) {
    const std::uint64_t floor = above == live_.begin() ? 0 : std::prev(above)->range.end;
    if (floor + size <= ceiling) {
      consider(floor);
      consider(ceiling - size);
    }
    if (above == live_.begin()) break;
    ceiling = (--above)->range.begin;
  }
  return best;
}

std::uint64_t Replay::borrow(std::uint64_t size, std::uint32_t matched) {
  if (size > top_ || live_.is_full()) return no_offset;
  const std::uint32_t slot = similar_free_slot(size);
  const std::uint64_t offset =
      slot != no_slot ? range_of(slot).begin : least_harmful_gap(round_up(size, slot_alignment));
  if (offset == no_offset) return no_offset;
  if (slot != no_slot && matched == no_slot) matcher_.hint(slot + 1);
  tally_.borrowed_bytes += size;
  return occupy(offset, size, matched);
}

}  // namespace memplan::detail
