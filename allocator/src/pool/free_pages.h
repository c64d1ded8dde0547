#pragma once

#include <boost/container/static_vector.hpp>
#include <cstdint>

#include "pool/block_map.h"
#include "pool/pages.h"

namespace memplan::detail {

/// Searches the holes between a pool's blocks for pages to give back, to offer to the kernel, or
/// to move under a new block. Pool says how much, and Pages makes the system calls.
///
/// The pool's lock guards it. A function that is given the lock lets go of it now and then.
class FreePages {
 public:
  /// What the pool may still hold once free pages have been given back.
  struct Allowance {
    std::uint64_t resident_bytes = 0;
    std::uint64_t mapped_bytes = 0;
    bool keeps_recently_used = false;
  };
  /// Each choice includes those before it. A chunk is `unexamined` until it is seen nearly full.
  enum class Offer : std::uint8_t { huge_chunks, unexamined_chunks, all_chunks };
  using Chunks = boost::container::static_vector<std::uint32_t, 256>;

  FreePages(const AddressSpace& space, BlockMap& blocks, Pages& pages)
      : space_(space), blocks_(blocks), pages_(pages) {}

  /// The smallest holes go first, as the least likely to be used again.
  void give_back(Lock& lock, const Allowance& allowance,
                 BlockMap::Holes holes = BlockMap::Holes::all);
  /// Gives back the free pages that touch a range of bytes, and looks at no other hole.
  void give_back_within(Lock& lock, Range range);

  void offer(Lock& lock, Offer which);

  /// The first chunks of a new block that have no memory behind them. Ask before Pages::claim().
  Chunks vacant_chunks_in(Range block) const;
  /// Moves written chunks from holes to those, while more than `resident_bytes` is resident.
  /// Giving one chunk back and faulting another in would cost about a hundred times as much.
  System::Mapping fill(Lock& lock, const Chunks& vacant, std::uint64_t resident_bytes);

 private:
  /// How far a search has come. It holds no pointer, so the blocks may change between steps.
  struct Position {
    Range hole;
    std::uint64_t end_page = UINT64_MAX;  // The hole's pages from here up have been searched.
  };

  template <class Choose>
  Range search(Position& position, BlockMap::Holes holes, Choose choose);
  Range pages_in(Range hole) const;
  bool is_within(const Allowance& allowance) const;
  bool is_untouched_by_calls(std::uint64_t chunk) const;
  Range last_surplus_in(Range pages, const Allowance& allowance) const;
  bool should_offer(std::uint64_t chunk, Offer which) const;

  const AddressSpace& space_;
  BlockMap& blocks_;
  Pages& pages_;
};

}  // namespace memplan::detail
