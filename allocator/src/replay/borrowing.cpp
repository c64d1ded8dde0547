#include "replay/borrowing.h"

#include <algorithm>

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

std::optional<Loan> similar_free_slot(const Schedule& schedule, const LiveSlices& live,
                                      std::uint64_t top, std::uint32_t next, std::uint64_t size) {
  const std::uint32_t end = std::min<std::size_t>(next + slots_tried_ahead, schedule.slots.size());
  const std::uint64_t largest = round_up(size + size / tolerated_slack_share, slot_alignment);
  const auto suits = [&](std::uint32_t slot) {
    const Range range = schedule.range_of(slot);
    return size <= range.size() && range.size() <= largest && range.begin + size <= top &&
           live.is_free({range.begin, range.begin + size});
  };
  for (std::uint32_t slot = next; slot-- > next - std::min(next, slots_tried_behind);) {
    if (suits(slot)) return Loan{schedule.range_of(slot).begin, slot};
  }
  for (std::uint32_t slot = next; slot < end; ++slot) {
    if (suits(slot)) return Loan{schedule.range_of(slot).begin, slot};
  }
  return {};
}

// It tries both ends of each of the highest gaps, and takes the place that blocks the fewest bytes
// of the coming slots.
std::optional<Loan> least_harmful_gap(const Schedule& schedule, const LiveSlices& live,
                                      std::uint64_t top, std::uint32_t next, std::uint64_t size) {
  const std::uint32_t end = std::min<std::size_t>(next + slots_foreseen, schedule.slots.size());
  std::optional<Loan> best;
  std::uint64_t least_blocked = max_blocked_ratio * size;
  const auto consider = [&](std::uint64_t offset) {
    std::uint64_t blocked = 0;
    for (std::uint32_t slot = next; slot < end; ++slot) {
      const Range range = schedule.range_of(slot);
      if (range.begin < offset + size && offset < range.end) blocked += range.size();
    }
    if (blocked >= least_blocked) return;
    least_blocked = blocked;
    best = Loan{offset};
  };
  std::uint64_t ceiling = top;
  auto above = live.end();
  for (std::size_t tried = 0; tried < max_gaps_tried && least_blocked > 0; ++tried) {
    const std::uint64_t floor = above == live.begin() ? 0 : std::prev(above)->range.end;
    if (floor + size <= ceiling) {
      consider(floor);
      consider(ceiling - size);
    }
    if (above == live.begin()) break;
    ceiling = (--above)->range.begin;
  }
  return best;
}

}  // namespace

std::optional<Loan> propose_loan(const Schedule& schedule, const LiveSlices& live,
                                 std::uint64_t top, std::uint32_t next, std::uint64_t size) {
  const std::optional<Loan> slot = similar_free_slot(schedule, live, top, next, size);
  return slot ? slot : least_harmful_gap(schedule, live, top, next, round_up(size, slot_alignment));
}

}  // namespace memplan::detail
