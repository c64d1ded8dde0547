// Takes buffers in a fixed order, and puts each in a gap among those already placed. The orders
// by size and by breadth are from Pisarchyk and Lee's work on TensorFlow Lite.

#include <algorithm>

#include "order.h"
#include "strategies/built_in.h"
#include "strategies/occupancy.h"

namespace memplan {
namespace {

// For each buffer, the rank by load of the busiest section that it touches.
std::vector<Index> breadth_ranks(const Timeline& timeline, std::size_t buffers) {
  const Index sections = timeline.sections();
  std::vector<Index> minima(2 * sections);  // A segment tree.
  Index rank = 0;
  for (const Index section : order_by(sections, [&](Index s) { return -timeline.loads()[s]; })) {
    minima[sections + section] = rank++;
  }
  for (Index node = sections - 1; node > 0; --node) {
    minima[node] = std::min(minima[2 * node], minima[2 * node + 1]);
  }
  std::vector<Index> ranks(buffers, sections);
  for (std::size_t i = 0; i < buffers; ++i) {
    for (const Piece& piece : timeline.pieces_of(i)) {
      for (Index left = sections + piece.first, right = sections + piece.last; left < right;
           left /= 2, right /= 2) {
        if (left % 2 == 1) ranks[i] = std::min(ranks[i], minima[left++]);
        if (right % 2 == 1) ranks[i] = std::min(ranks[i], minima[--right]);
      }
    }
  }
  return ranks;
}

std::vector<Index> placing_order(std::span<const Buffer> buffers, const Timeline& timeline,
                                 GreedyOrder kind) {
  std::vector<Index> order =
      order_by(buffers.size(), [&](Index i) { return -static_cast<Bytes>(buffers[i].size); });
  if (kind == GreedyOrder::lifetime) {
    stable_sort_by(order, [&](Index i) { return buffers[i].lower - buffers[i].upper; });
  } else if (kind == GreedyOrder::breadth) {
    const std::vector<Index> ranks = breadth_ranks(timeline, buffers.size());
    stable_sort_by(order, [&](Index i) { return ranks[i]; });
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
  for (const Index i : placing_order(buffers, timeline, order)) {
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
