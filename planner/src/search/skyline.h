#pragma once

#include <algorithm>
#include <optional>
#include <span>
#include <vector>

#include "search/packing.h"

namespace memplan {

/// The sections [first, last).
struct Sections {
  Index first = 0;
  Index last = 0;

  bool meets(Sections other) const { return first < other.last && other.first < last; }
  void include(Sections other) {
    first = std::min(first, other.first);
    last = std::max(last, other.last);
  }
};

/// A dead end. It follows from the state of `cause` alone, so changes elsewhere cannot cure it.
struct Conflict {
  Index section = 0;
  Sections cause;
};

/// A packing that is filled from the bottom up. All below a section's floor is decided: placed
/// items, or space that stays empty. Changes are undone in reverse order.
class Skyline {
 public:
  /// What is known about an unplaced item.
  struct Standing {
    Bytes lowest = 0;   ///< It cannot go lower.
    Bytes resting = 0;  ///< Where it would rest on the placed items; or its pin.
    Bytes barred = -1;  ///< An offset that has been ruled out.
  };

  Skyline(const Packing& packing, Budget& budget);

  const Packing& packing() const { return packing_; }
  std::span<const Index> unplaced() const { return std::span(order_).first(unplaced_); }
  const Standing& standing(Index item) const { return standings_[item]; }
  Bytes floor(Index section) const { return floors_[section]; }
  /// The bytes of the section's unplaced items.
  Bytes remaining(Index section) const { return remaining_[section]; }
  /// Whether an unplaced item spans both this section and the one before it.
  bool joined(Index section) const { return crossing_[section] > 0; }

  /// Puts an item on the level floor beneath it.
  std::optional<Conflict> place(Index item);
  /// Leaves a level stretch empty up to a height.
  std::optional<Conflict> raise(Sections stretch, Bytes height);
  /// Rules out the resting offset, for the item and all that are identical to it.
  void bar(Index item);

  struct Mark {
    std::size_t trail = 0;
    std::size_t lifts = 0;
  };
  Mark mark() const { return {trail_.size(), lifts_.size()}; }
  void undo(Mark mark);

 private:
  static constexpr Index no_item = -1;

  struct Lift {
    Sections stretch;
    Bytes from = 0;
    Index item = no_item;
  };

  void count_in(const Item& item, int sign);
  std::optional<Conflict> lift(Sections stretch, Bytes height, Index item);
  std::optional<Conflict> find_overload(Sections stretch, Bytes above);
  Conflict explain_overload(Index section, std::span<const Index> culprits) const;

  const Packing& packing_;
  Budget& budget_;
  std::vector<Bytes> floors_, remaining_, stacked_;
  std::vector<Index> crossing_;
  std::vector<Standing> standings_;
  std::vector<Index> order_;  // The unplaced items, then the placed ones from newest to oldest.
  std::size_t unplaced_;
  std::vector<std::pair<Index, Standing>> trail_;
  std::vector<Lift> lifts_;
  std::vector<Index> nearby_;
};

}  // namespace memplan
