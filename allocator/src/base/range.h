#pragma once

#include <cstdint>

namespace memplan::detail {

/// The offsets, or the page numbers, [begin, end).
struct Range {
  std::uint64_t begin = 0;
  std::uint64_t end = 0;

  std::uint64_t size() const { return end - begin; }
  bool empty() const { return begin >= end; }
  bool operator==(const Range&) const = default;
};

/// The difference, or zero if that would be negative.
constexpr std::uint64_t less(std::uint64_t value, std::uint64_t taken) {
  return value > taken ? value - taken : 0;
}

constexpr std::uint64_t round_down(std::uint64_t value, std::uint64_t multiple) {
  return value / multiple * multiple;
}

constexpr std::uint64_t round_up(std::uint64_t value, std::uint64_t multiple) {
  return round_down(value + multiple - 1, multiple);
}

}  // namespace memplan::detail
