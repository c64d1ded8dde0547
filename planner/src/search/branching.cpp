#include "search/branching.h"

#include <array>
#include <cmath>
#include <numeric>

namespace memplan {

Branching::Branching(const Skyline& skyline, SearchContext& context)
    : skyline_(skyline),
      items_(skyline.packing().items),
      context_(context),
      guide_(skyline, context),
      scores_(items_.size()),
      weights_(skyline.packing().sections, 1),
      valley_of_(skyline.packing().sections),
      candidates_over_(skyline.packing().sections + 1) {}

void Branching::note_conflict(Index section) {
  weights_[section] += 1;
  guide_.note_dead_end();
}

void Branching::vary() {
  // One choice is the best on average, and the others rescue the problems on which it is stuck.
  const auto is_usual = [&] { return context_.uniform() < 0.85; };
  constexpr double usual_fit_bonus = 6;
  constexpr std::array fit_bonuses = {0.0, 0.5, 2.0};
  constexpr std::array size_exponents = {0.01, 0.5, 1.0};  // From longest first to largest area.
  constexpr double noise = 0.15;
  constexpr double weight_decay = 0.9;
  guide_.note_restart();
  focus_ = is_usual() ? Focus::most_conflicts : static_cast<Focus>(context_.random() % 4);
  fit_bonus_ = is_usual() ? usual_fit_bonus : fit_bonuses[context_.random() % fit_bonuses.size()];
  const double size_exponent = size_exponents[context_.random() % size_exponents.size()];
  for (std::size_t i = 0; i < items_.size(); ++i) {
    scores_[i] = std::log(items_[i].last - items_[i].first) +
                 size_exponent * std::log(items_[i].size) + noise * context_.uniform();
  }
  for (double& weight : weights_) weight = 1 + (weight - 1) * weight_decay;
  context_.budget.spend(20 * items_.size());
}

// Looks only at the first part that no unplaced item joins to the rest, and returns that part.
Sections Branching::find_valleys() {
  valleys_.clear();
  Index first = 0;
  while (skyline_.remaining(first) == 0) ++first;
  Sections part{first, first};
  do {
    const Bytes floor = skyline_.floor(first);
    Index last = first + 1;
    while (skyline_.joined(last) && skyline_.floor(last) == floor) ++last;
    const bool left_wall = skyline_.joined(first), right_wall = skyline_.joined(last);
    const Bytes wall = std::min(left_wall ? skyline_.floor(first - 1) : unbounded,
                                right_wall ? skyline_.floor(last) : unbounded);
    std::fill(valley_of_.begin() + first, valley_of_.begin() + last,
              wall > floor ? static_cast<Index>(valleys_.size()) : -1);
    if (wall > floor) {
      valleys_.push_back({{first, last}, {first - left_wall, last + right_wall}, floor, wall});
    }
    part.last = first = last;
  } while (skyline_.joined(first));
  return part;
}

// A candidate lies within a valley and may rest on its floor.
void Branching::find_candidates(Sections part) {
  candidates_.clear();
  const auto counts = std::span(candidates_over_).subspan(part.first, part.last - part.first + 1);
  std::ranges::fill(counts, 0);
  for (const Index i : skyline_.unplaced()) {
    const Item& item = items_[i];
    if (item.first >= part.last || valley_of_[item.first] < 0) continue;
    Valley& valley = valleys_[valley_of_[item.first]];
    if (item.last > valley.stretch.last) continue;
    const Skyline::Standing& standing = skyline_.standing(i);
    if (!item.pinned())
      valley.lowest_top = std::min(valley.lowest_top, standing.lowest + item.size);
    if (standing.resting > valley.floor) {
      valley.next_level = std::min(valley.next_level, standing.resting);
    } else if (standing.resting == valley.floor && standing.barred != valley.floor) {
      valley.smallest_candidate = std::min(valley.smallest_candidate, item.size);
      ++candidates_over_[item.first];
      --candidates_over_[item.last];
      candidates_.push_back(i);
    }
  }
  std::partial_sum(counts.begin(), counts.end(), counts.begin());
  context_.budget.spend(50 + 2 * skyline_.unplaced().size() + 4 * counts.size() + part.first / 2);
}

Move Branching::next_move() {
  find_candidates(find_valleys());
  for (const Index i : candidates_) {
    if (items_[i].pinned()) return TryItem{i};
  }
  const Valley* barren = nullptr;
  Index chosen = 0;
  double least_cost = HUGE_VAL;
  for (const Valley& valley : valleys_) {
    if (valley.smallest_candidate == unbounded) {
      if (valley.lowest_top <= valley.next_level) {
        return Conflict{valley.stretch.first, valley.with_walls};
      }
      barren = &valley;
    }
    // What a section loses if no candidate goes on it.
    const Bytes waste = std::min(valley.next_level - valley.floor, valley.smallest_candidate);
    for (Index s = valley.stretch.first; s < valley.stretch.last; ++s) {
      const Bytes slack = skyline_.packing().capacity - valley.floor - skyline_.remaining(s);
      const int options = candidates_over_[s] + (slack >= waste ? 1 : 0);
      if (options == 0) return Conflict{s, valley.with_walls};
      if (candidates_over_[s] == 0) continue;
      if (const double cost = cost_of(s, slack, options); cost < least_cost) {
        least_cost = cost;
        chosen = s;
      }
    }
  }
  if (barren) return RaiseValley{barren->stretch, barren->next_level, barren->with_walls};
  return TryItem{best_candidate(chosen)};
}

// The search branches at the section of least cost. A forced move comes before all others.
double Branching::cost_of(Index section, Bytes slack, int options) const {
  const double weight = weights_[section];
  if (options == 1) return -weight;
  switch (focus_) {
    case Focus::lowest:
      return static_cast<double>(skyline_.floor(section)) + options * 1e-3;
    case Focus::fewest_options:
      return options + static_cast<double>(skyline_.floor(section)) / skyline_.packing().capacity;
    case Focus::least_slack:
      return (static_cast<double>(slack) + 1e-3 * skyline_.packing().capacity) * options / weight;
    case Focus::most_conflicts:
      break;
  }
  return options / weight;
}

Index Branching::best_candidate(Index section) const {
  const Valley& valley = valleys_[valley_of_[section]];
  Index best = 0;
  double best_score = -HUGE_VAL;
  for (const Index i : candidates_) {
    const Item& item = items_[i];
    if (!item.meets(section, section + 1)) continue;
    if (guide_.puts(i, valley.floor)) return i;
    // An item that touches a wall, or even ends level with it, keeps the skyline simple.
    const auto fit_at = [&](Index edge, Index wall) {
      return skyline_.joined(edge) && skyline_.floor(wall) == valley.floor + item.size ? 2 : 1;
    };
    const int fit = (item.first == valley.stretch.first ? fit_at(item.first, item.first - 1) : 0) +
                    (item.last == valley.stretch.last ? fit_at(item.last, item.last) : 0);
    if (const double score = scores_[i] + fit_bonus_ * fit; score > best_score) {
      best_score = score;
      best = i;
    }
  }
  return best;
}

}  // namespace memplan
