// Takes buffers in a fixed order, and puts each in a gap among those already placed. The orders
// by size and by breadth are from Pisarchyk and Lee's work on TensorFlow Lite.

#include <algorithm>

#include "order.h"
#include "strategies/built_in.h"
#include "strategies/occupancy.h"

namespace memplan {
namespace {

std::vector<Index> placing_order(std::span<const Buffer> buffers, const Timeline& timeline,
                                 GreedyOrder kind) {
  std::vector<Index> order =
      order_by(buffers.size(), [&](Index i) { return -static_cast<Bytes>(buffers[i].size); });
  if (kind == GreedyOrder::lifetime) {
    stable_sort_by(order, [&](Index i) { return buffers[i].lower - buffers[i].upper; });
  } else if (kind == GreedyOrder::breadth) {
    const std::vector<Index> busiest = timeline.busiest_sections();
    std::vector<Index> ranks(timeline.sections() + 1, timeline.sections());
    for (Index rank = 0; const Index section : order_by(
                             timeline.sections(), [&](Index s) { return -timeline.loads()[s]; })) {
      ranks[section] = rank++;
    }
    stable_sort_by(order, [&](Index i) { return ranks[busiest[i]]; });
  }
  return order;
}

Bytes choose_offset(std::span<const Range> free, Bytes alignment, GapChoice choice) {
  Bytes chosen = align_up(free.back().begin, alignment);
  Bytes least_room = unbounded;
  for (const Range& range : free.first(free.size() - 1)) {
    const Bytes offset = align_up(range.begin, alignment);
    if (offset >= range.end || range.end - range.begin >= least_room) continue;
    if (choice == GapChoice::first) return offset;
    chosen = offset;
    least_room = range.end - range.begin;
  }
  return chosen;
}

}  // namespace

std::optional<Offsets> place_greedily(std::span<const Buffer> buffers, const Timeline& timeline,
                                      GreedyOrder order, GapChoice choice, Budget& budget) {
  return place_in_order(buffers, timeline, placing_order(buffers, timeline, order), choice, budget);
}

std::optional<Offsets> place_in_order(std::span<const Buffer> buffers, const Timeline& timeline,
                                      std::span<const Index> order, GapChoice choice,
                                      Budget& budget) {
  Occupancy occupancy(timeline, budget);
  Offsets offsets(buffers.size());
  for (std::size_t i = 0; i < buffers.size(); ++i) {
    if (!buffers[i].pinned_offset) continue;
    if (budget.exhausted()) return std::nullopt;
    offsets[i] = *buffers[i].pinned_offset;
    occupancy.take(timeline.pieces_of(i), offsets[i]);
  }

  // Gathering in one tight loop lets the cache misses overlap.
  struct Turn {
    Index buffer, pieces;
    Bytes alignment;
  };
  std::vector<Turn> turns;
  std::vector<Piece> pieces;
  turns.reserve(buffers.size());
  pieces.reserve(timeline.pieces().size());
  for (const Index i : order) {
    if (buffers[i].pinned_offset) continue;
    for (const Piece& piece : timeline.pieces_of(i)) pieces.push_back(piece);
    turns.push_back({i, static_cast<Index>(timeline.pieces_of(i).size()),
                     static_cast<Bytes>(buffers[i].alignment)});
  }

  std::span<const Piece> upcoming = pieces;
  for (const Turn& turn : turns) {
    if (budget.exhausted()) return std::nullopt;
    occupancy.prefetch(upcoming);
    const std::span<const Piece> own = upcoming.first(turn.pieces);
    upcoming = upcoming.subspan(turn.pieces);
    const Bytes offset = choose_offset(occupancy.free_offsets(own), turn.alignment, choice);
    occupancy.take(own, offset);
    offsets[turn.buffer] = offset;
  }
  return offsets;
}

Solution plan_greedy(const Problem& problem, GreedyOrder order, GapChoice choice) {
  Budget budget(problem);
  return {place_greedily(problem.buffers, Timeline(problem.buffers), order, choice, budget)};
}

}  // namespace memplan
