#pragma once

#include <variant>
#include <vector>

#include "search/guide.h"
#include "search/skyline.h"

namespace memplan {

/// Either this item rests on the floor now beneath it, or it does not.
struct TryItem {
  Index item = 0;
};

/// Nothing can rest in this valley below the height, as the state of `cause` shows.
struct RaiseValley {
  Sections valley;
  Bytes height = 0;
  Sections cause;
};

using Move = std::variant<TryItem, RaiseValley, Conflict>;

/// Chooses the search's next move, in a valley: a level stretch of floor with no lower neighbour.
///
/// If any packing fits, one with the least sum of offsets does. In it each item rests on another
/// or on the ground, and none could drop into an empty space. Only such packings are sought.
class Branching {
 public:
  Branching(const Skyline& skyline, SearchContext& context);

  /// Needs an unplaced item.
  Move next_move();
  /// Draws the search towards the section.
  void note_conflict(Index section);
  /// Draws new preferences for a restart.
  void vary();

 private:
  enum class Focus : std::uint8_t { lowest, fewest_options, least_slack, most_conflicts };

  struct Valley {
    Sections stretch;
    Sections with_walls;
    Bytes floor = 0;
    Bytes next_level = unbounded;  // The lowest offset above the floor that needs no candidate.
    Bytes smallest_candidate = unbounded;
    Bytes lowest_top = unbounded;  // Of any free item that could be dropped in.
  };

  Sections find_valleys();
  void find_candidates(Sections part);
  double cost_of(Index section, Bytes slack, int options) const;
  Index best_candidate(Index section) const;

  const Skyline& skyline_;
  const std::vector<Item>& items_;
  SearchContext& context_;
  Guide guide_;
  Focus focus_ = Focus::lowest;
  double fit_bonus_ = 0;
  std::vector<double> scores_;   // By item.
  std::vector<double> weights_;  // By section.
  std::vector<Valley> valleys_;
  std::vector<Index> valley_of_;  // By section; -1 outside valleys.
  std::vector<Index> candidates_;
  std::vector<Index> candidates_over_;  // By section.
};

}  // namespace memplan
