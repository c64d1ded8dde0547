#pragma once

#include <boost/intrusive/set.hpp>
#include <cstdint>
#include <iterator>
#include <utility>

#include "core/range.h"

namespace memplan::detail {

class Lease;

struct Block {
  Range range;
  bool free = false;
  bool holds_several = false;  ///< Escaped slices that there was no heap to separate. Never freed.
  Lease* lease = nullptr;      ///< Set while a run hands out slices of the block.
  boost::intrusive::set_member_hook<> by_offset;
  boost::intrusive::set_member_hook<> by_size;
};

/// Divides the offsets [0, end()) into used and free blocks, by best fit.
/// No two free blocks are adjacent, and the last block is used. Freeing needs no heap.
class BlockMap {
 public:
  BlockMap() = default;
  BlockMap(const BlockMap&) = delete;
  BlockMap& operator=(const BlockMap&) = delete;
  ~BlockMap();

  std::uint64_t end() const { return blocks_.empty() ? 0 : blocks_.rbegin()->range.end; }
  std::uint64_t used_bytes() const { return used_bytes_; }

  /// Where take(size) would end.
  std::uint64_t end_of_fit(std::uint64_t size) const;

  /// Null if the heap is exhausted.
  Block* take(std::uint64_t size) noexcept;

  /// Cuts a used block at an inner offset and returns the upper part, or null without heap.
  Block* split(Block& block, std::uint64_t offset) noexcept;

  void free(Block& block) noexcept;

  /// The block that holds an offset below end().
  Block& find(std::uint64_t offset) { return *std::prev(blocks_.upper_bound(offset)); }

  /// Visits the free blocks, the smallest first.
  template <class Visit>
  void for_each_free(Visit visit) const {
    for (const Block& block : free_blocks_) visit(block.range);
  }

  bool check_invariants() const;

 private:
  struct Offset {
    using type = std::uint64_t;
    type operator()(const Block& block) const { return block.range.begin; }
  };
  struct SizeAndOffset {
    using type = std::pair<std::uint64_t, std::uint64_t>;
    type operator()(const Block& block) const { return {block.range.size(), block.range.begin}; }
  };
  template <boost::intrusive::set_member_hook<> Block::* Hook, class Key>
  using Index = boost::intrusive::set<
      Block, boost::intrusive::member_hook<Block, boost::intrusive::set_member_hook<>, Hook>,
      boost::intrusive::key_of_value<Key>>;

  void erase(Block& block);

  Index<&Block::by_offset, Offset> blocks_;  // Owns them.
  Index<&Block::by_size, SizeAndOffset> free_blocks_;
  std::uint64_t used_bytes_ = 0;
};

}  // namespace memplan::detail
