#pragma once

#include <algorithm>
#include <atomic>
#include <boost/intrusive/set.hpp>
#include <cstdint>
#include <iterator>
#include <utility>

#include "base/range.h"

namespace memplan::detail {

class Lease;

/// A range of a pool's offsets. A free block is a *hole*.
struct Block {
  Range range;
  bool free = false;
  bool is_pending = false;      ///< Its pages are being mapped, so no pointer to it exists yet.
  bool is_inseparable = false;  ///< It holds several slices, as the heap was full. Never freed.
  Lease* lease = nullptr;       ///< Set while a run hands out slices of the block.
  boost::intrusive::set_member_hook<> by_offset;
  boost::intrusive::set_member_hook<> by_size;
  boost::intrusive::set_member_hook<> unvisited;
};

/// Divides the offsets [origin, end()) into used and free blocks.
/// No two free blocks are adjacent, and the last block is used. Freeing needs no heap.
class BlockMap {
 public:
  explicit BlockMap(std::uint64_t origin) : origin_(origin) {}
  BlockMap(const BlockMap&) = delete;
  BlockMap& operator=(const BlockMap&) = delete;
  ~BlockMap();

  std::uint64_t end() const { return blocks_.empty() ? origin_ : blocks_.rbegin()->range.end; }
  /// The one call that needs no lock.
  std::uint64_t used_bytes() const { return used_bytes_.load(std::memory_order_relaxed); }

  /// Takes part of a free block, or of what lies above end(). Null if the heap is exhausted.
  Block* take(Range range) noexcept;

  /// Cuts a used block at an inner offset and returns the upper part, or null without heap.
  Block* split(Block& block, std::uint64_t offset) noexcept;

  void free(Block& block) noexcept;

  /// The block that holds an offset, or null.
  Block* find(std::uint64_t offset) {
    return offset >= origin_ && offset < end() ? &*std::prev(blocks_.upper_bound(offset)) : nullptr;
  }

  /// A walk of the `unvisited` holes passes each only once, until a free changes it. So it stays
  /// quick when held tensors leave thousands of holes that have nothing more to give.
  enum class Holes : std::uint8_t { all, unvisited };

  /// Visits holes in order of size and then offset, starting where `first` would be. All that lies
  /// above end() is the last hole. It stops when `visit` returns true.
  template <class Visit>
  void visit_free(Holes holes, Range first, Visit visit) {
    const SizeAndOffset::type key = {first.size(), first.begin};
    if (holes == Holes::all) {
      for (auto block = free_blocks_.lower_bound(key); block != free_blocks_.end(); ++block) {
        if (visit(block->range)) return;
      }
    } else {
      for (auto block = unvisited_.lower_bound(key); block != unvisited_.end();
           block = unvisited_.erase(block)) {
        if (visit(block->range)) return;
      }
    }
    visit(Range{end(), UINT64_MAX});
  }

  template <class Predicate>
  bool all_of(Predicate holds) const {
    return std::all_of(blocks_.begin(), blocks_.end(), holds);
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

  void unlist(Block& block);
  void erase(Block& block);

  const std::uint64_t origin_;
  Index<&Block::by_offset, Offset> blocks_;  // Owns them.
  Index<&Block::by_size, SizeAndOffset> free_blocks_;
  Index<&Block::unvisited, SizeAndOffset> unvisited_;
  std::atomic<std::uint64_t> used_bytes_{0};  // Relaxed: it publishes no data.
};

}  // namespace memplan::detail
