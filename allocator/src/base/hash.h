#pragma once

#include <cstdint>
#include <string_view>

namespace memplan::detail {

/// Saved plans hold these hashes, so the function never changes.
constexpr void mix(std::uint64_t& hash, std::uint64_t value) {
  hash = (hash + value + 1) * 0x9e3779b97f4a7c15;
  hash ^= hash >> 29;
}

constexpr std::uint64_t hash_of(std::string_view bytes, std::uint64_t hash = 0) {
  for (const char byte : bytes) mix(hash, static_cast<unsigned char>(byte));
  return hash;
}

}  // namespace memplan::detail
