#pragma once

#include <cstdint>

namespace memplan::detail {

/// Saved plans hold these hashes, so the function never changes.
constexpr void mix(std::uint64_t& hash, std::uint64_t value) {
  hash = (hash + value + 1) * 0x9e3779b97f4a7c15;
  hash ^= hash >> 29;
}

}  // namespace memplan::detail
