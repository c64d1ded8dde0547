#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <numeric>
#include <utility>
#include <vector>

#include "timeline.h"

namespace memplan {

/// Sorts indices by a 64-bit key, keeping ties in place. A radix sort, so the time is linear.
template <typename Key>
void stable_sort_by(std::vector<Index>& order, Key key) {
  using Entry = std::pair<std::uint64_t, Index>;
  std::vector<Entry> entries;
  entries.reserve(order.size());
  std::uint64_t varying_bits = 0;
  for (const Index index : order) {
    // Flipping the sign bit makes unsigned order agree with signed order.
    entries.emplace_back(static_cast<std::uint64_t>(key(index)) ^ (1ULL << 63), index);
    varying_bits |= entries.back().first ^ entries.front().first;
  }
  if (std::ranges::is_sorted(entries, {}, &Entry::first)) return;
  std::vector<Entry> sorted(entries.size());
  for (int shift = 0; shift < 64; shift += 8) {
    if ((varying_bits >> shift & 255) == 0) continue;
    std::array<Index, 256> next{};
    for (const Entry& entry : entries) ++next[entry.first >> shift & 255];
    std::exclusive_scan(next.begin(), next.end(), next.begin(), 0);
    for (const Entry& entry : entries) sorted[next[entry.first >> shift & 255]++] = entry;
    entries.swap(sorted);
  }
  std::ranges::transform(entries, order.begin(), &Entry::second);
}

/// The indices below count, by rising key and then by index.
template <typename Key>
std::vector<Index> order_by(std::size_t count, Key key) {
  std::vector<Index> order(count);
  std::iota(order.begin(), order.end(), 0);
  stable_sort_by(order, key);
  return order;
}

}  // namespace memplan
