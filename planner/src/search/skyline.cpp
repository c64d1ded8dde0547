#include "search/skyline.h"

#include <numeric>

namespace memplan {

Skyline::Skyline(const Packing& packing, Budget& budget)
    : packing_(packing),
      budget_(budget),
      floors_(packing.sections),
      remaining_(packing.sections + 1),
      stacked_(packing.sections),
      crossing_(packing.sections + 1),
      order_(packing.items.size()),
      unplaced_(packing.items.size()) {
  std::iota(order_.begin(), order_.end(), 0);
  for (const Item& item : packing.items) {
    const Bytes start = item.pinned() ? item.pin : 0;
    standings_.push_back({.lowest = start, .resting = start});
    remaining_[item.first] += item.size;
    remaining_[item.last] -= item.size;
    ++crossing_[item.first + 1];
    --crossing_[item.last];
  }
  std::partial_sum(remaining_.begin(), remaining_.end(), remaining_.begin());
  std::partial_sum(crossing_.begin(), crossing_.end(), crossing_.begin());
}

void Skyline::count_in(const Item& item, int sign) {
  const Bytes bytes = sign * item.size;
  for (Index s = item.first, last = item.last; s < last; ++s) remaining_[s] += bytes;
  for (Index s = item.first + 1, last = item.last; s < last; ++s) crossing_[s] += sign;
}

std::optional<Conflict> Skyline::place(Index item) {
  const Item& placed = packing_.items[item];
  std::iter_swap(std::ranges::find(order_, item), order_.begin() + --unplaced_);
  count_in(placed, -1);
  return lift({placed.first, placed.last}, floors_[placed.first] + placed.size, item);
}

std::optional<Conflict> Skyline::raise(Sections stretch, Bytes height) {
  return lift(stretch, height, no_item);
}

void Skyline::bar(Index item) {
  for (const Index other : unplaced()) {
    if (packing_.items[other] != packing_.items[item]) continue;
    trail_.emplace_back(other, standings_[other]);
    standings_[other].barred = standings_[other].resting;
  }
}

void Skyline::undo(Mark mark) {
  for (; trail_.size() > mark.trail; trail_.pop_back()) {
    standings_[trail_.back().first] = trail_.back().second;
  }
  for (; lifts_.size() > mark.lifts; lifts_.pop_back()) {
    const auto [stretch, from, item] = lifts_.back();
    std::fill(floors_.begin() + stretch.first, floors_.begin() + stretch.last, from);
    if (item == no_item) continue;
    count_in(packing_.items[item], +1);
    ++unplaced_;
  }
}

std::optional<Conflict> Skyline::lift(Sections stretch, Bytes height, Index item) {
  const Bytes from = floors_[stretch.first];
  lifts_.push_back({stretch, from, item});
  std::fill(floors_.begin() + stretch.first, floors_.begin() + stretch.last, height);
  budget_.spend(2 * unplaced_ + stretch.last - stretch.first);
  for (Index s = stretch.first; s < stretch.last; ++s) {
    if (remaining_[s] > packing_.capacity - height) return Conflict{s, {s, s + 1}};
  }

  std::optional<Sections> affected;
  for (const Index i : unplaced()) {
    const Item& other = packing_.items[i];
    if (!other.meets(stretch.first, stretch.last)) continue;
    Standing& standing = standings_[i];
    const Bytes offset = align_up(height, other.alignment);
    if (offset <= (item == no_item ? standing.lowest : standing.resting)) continue;
    if (other.pinned()) {
      const Index s = std::max(stretch.first, other.first);
      return Conflict{s, {s, s + 1}};
    }
    trail_.emplace_back(i, standing);
    if (item != no_item) standing.resting = offset;
    if (offset <= standing.lowest) continue;
    standing.lowest = offset;
    if (!affected) affected = stretch;
    affected->include({other.first, other.last});
  }
  return affected ? find_overload(*affected, from) : std::nullopt;
}

// In each section, the items that cannot go below some height must fit above that height.
std::optional<Conflict> Skyline::find_overload(Sections stretch, Bytes above) {
  nearby_.clear();
  for (const Index i : unplaced()) {
    if (standings_[i].lowest > above && packing_.items[i].meets(stretch.first, stretch.last)) {
      nearby_.push_back(i);
    }
  }
  std::ranges::sort(nearby_, [&](Index a, Index b) {
    return std::pair(standings_[a].lowest, a) > std::pair(standings_[b].lowest, b);
  });
  std::fill(stacked_.begin() + stretch.first, stacked_.begin() + stretch.last, 0);
  for (std::size_t count = 1; const Index i : nearby_) {
    const Item item = packing_.items[i];
    const Bytes room = packing_.capacity - standings_[i].lowest;
    const Index first = std::max(stretch.first, item.first);
    const Index last = std::min(stretch.last, item.last);
    Bytes spare = 0;  // Negative if any section's is. Without a branch, the loop vectorises.
    for (Index s = first; s < last; ++s) spare |= room - (stacked_[s] += item.size);
    budget_.spend(20 + (last - first) / 2);
    if (spare < 0) {
      const auto overloaded = std::find_if(stacked_.begin() + first, stacked_.end(),
                                           [&](Bytes bytes) { return bytes > room; });
      return explain_overload(overloaded - stacked_.begin(), std::span(nearby_).first(count));
    }
    ++count;
  }
  return std::nullopt;
}

// Each culprit is held too high by the nearest high floor on one side, or by its alignment or pin.
Conflict Skyline::explain_overload(Index section, std::span<const Index> culprits) const {
  const Bytes too_high = packing_.capacity - stacked_[section] + 1;
  Index left = section, right = section;
  while (left >= 0 && floors_[left] < too_high) --left;
  while (right < packing_.sections && floors_[right] < too_high) ++right;
  Sections by_left{section, section + 1}, by_right = by_left;  // Preferring one side or the other.
  for (const Index i : culprits) {
    const Item& item = packing_.items[i];
    if (item.pinned() || !item.meets(section, section + 1)) continue;
    const bool on_left = item.first <= left, on_right = right < item.last;
    const Sections to_left{left, section}, to_right{section, right + 1};
    const Sections whole{item.first, item.last};
    by_left.include(on_left ? to_left : on_right ? to_right : whole);
    by_right.include(on_right ? to_right : on_left ? to_left : whole);
  }
  const bool left_is_narrower = by_left.last - by_left.first < by_right.last - by_right.first;
  return {section, left_is_narrower ? by_left : by_right};
}

}  // namespace memplan
