#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "memplan/buffer.h"

namespace memplan {

/// Signed, so that differences need no care. max_total_bytes keeps sums in range.
using Bytes = std::int64_t;
/// The number of a buffer, a piece or a section.
using Index = std::int32_t;

inline constexpr Bytes unbounded = INT64_MAX;

inline Bytes align_up(Bytes offset, Bytes alignment) {
  if ((alignment & (alignment - 1)) == 0) return (offset + alignment - 1) & -alignment;
  return (offset + alignment - 1) / alignment * alignment;
}

/// A buffer holds its bytes [begin, end) during the sections [first, last).
struct Piece {
  Index first = 0;
  Index last = 0;
  Bytes begin = 0;
  Bytes end = 0;
};

/// Time, reduced to sections: the maximal sets of pieces that are held at once. Two pieces meet
/// in time exactly if they share a section.
class Timeline {
 public:
  explicit Timeline(std::span<const Buffer> buffers);

  Index sections() const { return static_cast<Index>(loads_.size()); }
  /// The bytes held in each section.
  const std::vector<Bytes>& loads() const { return loads_; }
  std::span<const Piece> pieces() const { return pieces_; }
  /// In order of time: one without gaps, and none if the buffer never holds a byte.
  std::span<const Piece> pieces_of(std::size_t buffer) const {
    return pieces().subspan(starts_[buffer], starts_[buffer + 1] - starts_[buffer]);
  }
  /// For each buffer, the first of its sections with the most load, or sections() if it has none.
  std::vector<Index> busiest_sections() const;

 private:
  std::vector<Piece> pieces_;
  std::vector<Index> starts_;
  std::vector<Bytes> loads_;
};

/// The largest offset plus size.
Bytes peak_of(std::span<const Buffer> buffers, std::span<const std::uint64_t> offsets);

}  // namespace memplan
