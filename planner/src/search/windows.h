#pragma once

#include <vector>

#include "search/packing.h"
#include "search/skyline.h"

namespace memplan {

/// Fits a plan under a capacity by searching stretches of time, so that cost follows the number of
/// trouble spots and not the size of the problem. Gaps count as held.
class Windows {
 public:
  Windows(std::span<const Buffer> buffers, const Timeline& timeline, SearchContext& context);

  /// Re-solves a growing window around each buffer that ends above the capacity. Buffers that
  /// reach out of a window stay where they are. `offsets` is a plan again only if it fits.
  Verdict repair(Offsets& offsets, Bytes capacity, std::uint64_t effort);

  /// Fits just the buffers that meet a window, and returns all buffers with those ones pinned.
  /// This frees long-lived buffers, which repair() seldom can.
  Verdict pin_core(Sections window, Bytes capacity, std::uint64_t effort,
                   std::vector<Buffer>& pinned);

  Sections around(Sections centre, Index margin) const;

 private:
  struct Entry {
    Item item;
    Index buffer = 0;
  };

  Verdict repair_around(const Item& item, Offsets& offsets, Bytes capacity, std::uint64_t effort);
  std::vector<Entry> entries_meeting(Sections window);
  Verdict search(std::vector<Entry>& entries, Sections window, Bytes capacity,
                 std::uint64_t effort);

  std::span<const Buffer> buffers_;
  Index sections_;
  SearchContext& context_;
  std::vector<Entry> entries_;     // By first section.
  std::vector<Index> block_last_;  // The greatest `last` in each block of entries.
};

}  // namespace memplan
