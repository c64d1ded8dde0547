#pragma once

#include <cstdint>
#include <span>
#include <utility>
#include <vector>

namespace memplan::detail {

/// The places, in both lists, of a longest common subsequence, in no order. Of lists that differ
/// too much to compare quickly, it gives only the common start and end.
std::vector<std::pair<std::uint32_t, std::uint32_t>> common_items(
    std::span<const std::uint64_t> one, std::span<const std::uint64_t> other);

}  // namespace memplan::detail
