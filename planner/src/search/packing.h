#pragma once

#include <bit>
#include <cstdint>
#include <random>
#include <vector>

#include "budget.h"
#include "timeline.h"

namespace memplan {

inline constexpr Bytes no_pin = -1;

/// A buffer as a solid rectangle over the sections [first, last).
struct Item {
  Index first = 0;
  Index last = 0;
  Bytes size = 0;
  Bytes alignment = 1;
  Bytes pin = no_pin;

  bool pinned() const { return pin != no_pin; }
  bool meets(Index from, Index to) const { return first < to && from < last; }
  bool operator==(const Item&) const = default;
};

/// The question that a search answers: do these items fit under this capacity?
struct Packing {
  std::vector<Item> items;
  Index sections = 0;
  Bytes capacity = 0;
};

enum class Verdict : std::uint8_t { fits, impossible, undecided };

/// What the searches of one problem share. The seed is fixed, so equal work gives equal plans.
struct SearchContext {
  explicit SearchContext(const Problem& problem) : budget(problem) {}

  // Not std::uniform_real_distribution, whose values differ between standard libraries.
  double uniform() { return static_cast<double>(random() >> 11) * 0x1p-53; }

  Budget budget;
  std::mt19937_64 random;
};

/// Luby's restart lengths, from restart 1: 1, 1, 2, 1, 1, 2, 4, ...
inline std::uint64_t luby(std::uint64_t restart) {
  while (!std::has_single_bit(restart + 1)) restart -= std::bit_floor(restart) - 1;
  return (restart + 1) / 2;
}

}  // namespace memplan
