#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "base/range.h"

namespace memplan::detail {

inline constexpr std::uint32_t no_slot = UINT32_MAX;

struct Slice {
  Range range;
  std::uint32_t slot = no_slot;  ///< The slot that the allocation was matched with, if any.
};

/// Disjoint slices, by offset. Within the reserved count, no call uses the heap.
class LiveSlices {
 public:
  void reserve(std::size_t count) { slices_.reserve(count); }
  auto begin() const { return slices_.begin(); }
  auto end() const { return slices_.end(); }
  bool empty() const { return slices_.empty(); }
  bool is_full() const { return slices_.size() == slices_.capacity(); }
  std::uint64_t bytes() const { return bytes_; }
  std::uint64_t top() const { return slices_.empty() ? 0 : slices_.back().range.end; }

  /// After a deviation, replay makes a slice only where this is true.
  bool is_free(Range range) const {
    const auto above = first_ending_after(range.begin);
    return above == slices_.end() || above->range.begin >= range.end;
  }

  void insert(Slice slice) {
    slices_.insert(first_ending_after(slice.range.begin), slice);
    bytes_ += slice.range.size();
  }

  /// Removes and returns the slice that starts at an offset, or an empty one.
  Slice erase(std::uint64_t offset) {
    const auto found = first_ending_after(offset);
    if (found == slices_.end() || found->range.begin != offset) return {};
    const Slice slice = *found;
    slices_.erase(found);
    bytes_ -= slice.range.size();
    return slice;
  }

 private:
  std::vector<Slice>::const_iterator first_ending_after(std::uint64_t offset) const {
    return std::partition_point(slices_.begin(), slices_.end(),
                                [&](const Slice& slice) { return slice.range.end <= offset; });
  }

  std::vector<Slice> slices_;
  std::uint64_t bytes_ = 0;
};

}  // namespace memplan::detail
