#include "admission/turns.h"

#include <algorithm>

namespace memplan::detail {
namespace {

// An express turn is at most one part in this many of the work in its way, and of the cores.
constexpr double express_share = 4;
// A holder that has done nothing for this long may be waiting for a run that is in line.
constexpr Seconds longest_pause{30};
// The turns widen while less of the cores than this is in use, by at most the second at a time.
constexpr double busy_share = 0.8;
constexpr double max_widening = 8;
constexpr double narrowing = 0.875;

}  // namespace

void Turns::add(Turn& turn) {
  line_.insert(turn);
  line_by_work_.insert(turn);
}

void Turns::remove(Turn& turn) {
  if (turn.is_held()) holders_.erase(holders_.iterator_to(turn));
  if (!turn.by_order.is_linked()) return;
  line_.erase(line_.iterator_to(turn));
  line_by_work_.erase(line_by_work_.iterator_to(turn));
}

void Turns::clear() {
  line_.clear();
  line_by_work_.clear();
  holders_.clear();
}

Turn* Turns::give(Turn& turn, bool is_express) {
  remove(turn);
  turn.is_express = is_express;
  holders_.push_back(turn);
  return &turn;
}

Turn* Turns::decide(double cores, Seconds now) {
  if (line_.empty()) return nullptr;
  Turn& shortest = *line_by_work_.begin();
  const auto is_long = [&](const Turn& turn) { return shortest.work <= turn.work / express_share; };
  bool is_behind_long = is_long(*line_.begin());
  double taken = 0;
  double taken_by_its_like = 0;
  for (const Turn& turn : holders_) {
    // One that waits for memory must not keep out the run that would free it.
    const Reservation& holder = *turn.holder;
    if (holder.is_open() && (holder.is_blocked() || now >= holder.moved_at + longest_pause))
      continue;
    is_behind_long |= is_long(turn);
    if (!turn.is_express) taken += turn.cores;
    if (turn.is_express && !is_long(turn)) taken_by_its_like += turn.cores;
  }
  if (taken < cores * width_) return give(*line_.begin(), false);
  return is_behind_long && taken_by_its_like < cores / express_share ? give(shortest, true)
                                                                     : nullptr;
}

// Only a time in which some waited throughout shows that the turns are too few.
void Turns::note_use(double share) {
  if (share >= busy_share) {
    width_ = std::max(width_ * narrowing, 1.0);
  } else if (had_waits_ && !line_.empty()) {
    width_ /= std::max(share, 1 / max_widening);
  }
  had_waits_ = !line_.empty();
}

}  // namespace memplan::detail
