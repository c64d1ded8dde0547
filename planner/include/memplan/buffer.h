#pragma once

#include <cstdint>
#include <optional>
#include <vector>

namespace memplan {

/// A time [lower, upper) during which a buffer holds only its bytes [keep_begin, keep_end).
struct Gap {
  std::int64_t lower = 0;
  std::int64_t upper = 0;
  std::uint64_t keep_begin = 0;
  std::uint64_t keep_end = 0;

  bool operator==(const Gap&) const = default;
};

/// A size and a lifetime [lower, upper).
struct Buffer {
  std::int64_t lower = 0;
  std::int64_t upper = 0;
  std::uint64_t size = 0;
  std::uint64_t alignment = 1;
  std::optional<std::uint64_t> pinned_offset;
  std::vector<Gap> gaps;

  bool operator==(const Buffer&) const = default;
};

/// Where each buffer starts in the arena, in the buffers' order.
using Offsets = std::vector<std::uint64_t>;

}  // namespace memplan
