#pragma once

#include <span>
#include <vector>

#include "budget.h"
#include "timeline.h"

namespace memplan {

struct Range {
  Bytes begin = 0;
  Bytes end = 0;
};

/// Which bytes are taken in which sections.
///
/// Sections are grouped into chunks, the leaves of a segment tree. Its nodes keep merged byte
/// ranges, so a query reads few ranges even where thousands of buffers are live.
class Occupancy {
 public:
  Occupancy(const Timeline& timeline, Budget& budget);

  void take(std::span<const Piece> pieces, Bytes offset);

  /// The offsets at which all the pieces are free, in rising order. The last range is unbounded.
  /// Valid until the next call.
  std::span<const Range> free_offsets(std::span<const Piece> pieces);

  /// Starts loading what the next few queries will read. Call it once for each piece of the list.
  void prefetch(std::span<const Piece> upcoming) const;

 private:
  using Ranges = std::vector<Range>;  // Disjoint and sorted.

  struct Node {
    Ranges throughout;  // Taken by pieces that span this node but not its parent.
    Ranges anywhere;    // Taken by pieces recorded at this node or below it.
  };

  template <typename Whole, typename Part>
  void split(const Piece& piece, Whole visit_node, Part visit_chunk) const;
  bool add(Ranges& ranges, Range range);
  void add_upwards(Index node, Range range);
  void exclude(std::span<const Range> taken, const Piece& piece);

  Budget& budget_;
  std::vector<Index> chunk_of_;                // By section.
  std::vector<Index> chunk_start_;             // By chunk, and one past the last.
  std::vector<std::vector<Piece>> fragments_;  // By chunk: pieces that cover a part, by `begin`.
  Index leaves_ = 1;
  std::vector<Node> nodes_;          // The root is 1, and chunk c is leaves_ + c.
  Ranges free_, narrowed_, nearby_;  // Scratch space that only grows.
  std::size_t free_count_ = 0;
};

}  // namespace memplan
