#pragma once

#include <cmath>
#include <vector>

#include "search/skyline.h"

namespace memplan {

/// The fullest packing that a search has reached. Some restarts follow it, less a few items, so
/// they keep what was hard to find, as SAT solvers do with their best phases.
class Guide {
 public:
  Guide(const Skyline& skyline, SearchContext& context)
      : skyline_(skyline),
        context_(context),
        offsets_(skyline.packing().items.size(), nowhere),
        follows_(offsets_.size()) {}

  bool puts(Index item, Bytes offset) const { return follows_[item] && offsets_[item] == offset; }

  void note_dead_end() {
    double area = 0;
    for (const Index i : skyline_.unplaced()) {
      const Item& item = skyline_.packing().items[i];
      area += static_cast<double>(item.size) * (item.last - item.first);
    }
    context_.budget.spend(skyline_.unplaced().size());
    if (area >= unplaced_area_) return;
    unplaced_area_ = area;
    for (Index i = 0; i < std::ssize(offsets_); ++i) offsets_[i] = skyline_.standing(i).resting;
    for (const Index i : skyline_.unplaced()) offsets_[i] = nowhere;
  }

  void note_restart() {
    unplaced_area_ *= ageing;
    const bool leads = context_.uniform() < led_share;
    for (auto&& follows : follows_) follows = leads && context_.uniform() >= forgotten_share;
  }

 private:
  static constexpr Bytes nowhere = -1;
  // Of restarts, and of items. The rest explore.
  static constexpr double led_share = 0.5;
  static constexpr double forgotten_share = 0.03;
  // A packing that leads nowhere gives way in time to one that is less full.
  static constexpr double ageing = 1.01;

  const Skyline& skyline_;
  SearchContext& context_;
  std::vector<Bytes> offsets_;
  std::vector<bool> follows_;
  double unplaced_area_ = HUGE_VAL;
};

}  // namespace memplan
