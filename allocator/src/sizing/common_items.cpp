// The greedy algorithm of Myers, "An O(ND) difference algorithm and its variations" (1986).

#include "sizing/common_items.h"

#include <algorithm>

namespace memplan::detail {
namespace {

// Time and memory grow with its square.
constexpr int max_differences = 512;

using Items = std::span<const std::uint64_t>;

class Difference {
 public:
  Difference(Items one, Items other) : one_(one), other_(other) {}

  /// Calls `visit` with the two places of each common item.
  void walk(auto visit) {
    if (!search()) return;
    int x = static_cast<int>(one_.size());
    int diagonal = x - static_cast<int>(other_.size());
    for (int edits = static_cast<int>(furthest_.size()) - 1; edits >= 0; --edits) {
      for (; x > start_of(edits, diagonal); --x) visit(x - 1, x - 1 - diagonal);
      if (edits == 0) break;
      diagonal += skips_other(edits, diagonal) ? 1 : -1;
      x = furthest(edits - 1, diagonal);
    }
  }

 private:
  // A diagonal is the place in one list less the place in the other.
  int furthest(int edits, int diagonal) const { return furthest_[edits][(diagonal + edits) / 2]; }

  bool skips_other(int edits, int diagonal) const {
    return diagonal == -edits || (diagonal != edits && furthest(edits - 1, diagonal - 1) <
                                                           furthest(edits - 1, diagonal + 1));
  }

  int start_of(int edits, int diagonal) const {
    if (edits == 0) return 0;
    return skips_other(edits, diagonal) ? furthest(edits - 1, diagonal + 1)
                                        : furthest(edits - 1, diagonal - 1) + 1;
  }

  bool search() {
    for (int edits = 0; edits <= max_differences; ++edits) {
      furthest_.emplace_back();
      for (int diagonal = -edits; diagonal <= edits; diagonal += 2) {
        std::size_t x = start_of(edits, diagonal);
        std::size_t y = x - diagonal;
        while (x < one_.size() && y < other_.size() && one_[x] == other_[y]) ++x, ++y;
        furthest_.back().push_back(static_cast<int>(x));
        if (x == one_.size() && y == other_.size()) return true;
      }
    }
    return false;
  }

  const Items one_;
  const Items other_;
  std::vector<std::vector<int>> furthest_;  // By edits and diagonal: the place reached in `one_`.
};

}  // namespace

std::vector<std::pair<std::uint32_t, std::uint32_t>> common_items(Items one, Items other) {
  std::vector<std::pair<std::uint32_t, std::uint32_t>> places;
  places.reserve(std::min(one.size(), other.size()));
  const std::size_t start = std::ranges::mismatch(one, other).in1 - one.begin();
  for (std::size_t place = 0; place < start; ++place) places.emplace_back(place, place);
  while (std::min(one.size(), other.size()) > start && one.back() == other.back()) {
    one = one.first(one.size() - 1);
    other = other.first(other.size() - 1);
    places.emplace_back(one.size(), other.size());
  }
  if (std::min(one.size(), other.size()) == start) return places;
  Difference(one.subspan(start), other.subspan(start)).walk([&](int here, int there) {
    places.emplace_back(start + here, start + there);
  });
  return places;
}

}  // namespace memplan::detail
