#pragma once

#include <array>
#include <boost/container/static_vector.hpp>
#include <cstdint>
#include <optional>

#include "base/fork_safe_mutex.h"
#include "pool/address_space.h"
#include "pool/huge_pages.h"
#include "pool/page_states.h"

namespace memplan::detail {

/// Maps the pages that a pool's blocks need, and gives back those that they do not.
///
/// The pool's lock guards it. A call that takes the lock lets go of it for each system call, and
/// meanwhile the pages concerned are `unavailable`. Arguments are in bytes.
/// Invariant: every byte within guard_bytes of a block in use is mapped.
class Pages {
 public:
  /// Kernels of QNNPACK and XNNPACK read a few bytes around a tensor.
  static constexpr std::uint64_t guard_bytes = 128;
  /// The lowest offset of a block. The chunk below holds its guard.
  static constexpr std::uint64_t origin = huge_page_bytes;

  /// What may stay when free pages are given back.
  struct Allowance {
    std::uint64_t resident_bytes = 0;
    std::uint64_t mapped_bytes = 0;
    bool spares_fresh_pages = false;
  };

  /// Pages on their way back to the system.
  class Returns {
   public:
    bool full() const { return count_ == entries_.size(); }

   private:
    friend class Pages;
    struct Entry {
      Range pages;
      Range huge_pages;  // Those around it that must become small.
      std::uint64_t resident_pages;
      bool may_unmap;
      bool is_mapped;
      bool is_resident;
    };
    std::array<Entry, 32> entries_;
    std::size_t count_ = 0;
  };

  explicit Pages(AddressSpace& space) : space_(space), huge_pages_(space, states_) {}

  HugePages& huge_pages() { return huge_pages_; }
  std::uint64_t resident_bytes() const { return space_.bytes_of(states_.resident.size()); }
  std::uint64_t leaving_bytes() const { return space_.bytes_of(leaving_); }
  std::uint64_t unwritten_bytes(Lock& lock) const;
  /// With what is being mapped.
  std::uint64_t mapped_bytes() const { return space_.bytes_of(states_.mapped.size() + incoming_); }
  bool is_within(const Allowance& allowance) const {
    return resident_bytes() <= allowance.resident_bytes && mapped_bytes() <= allowance.mapped_bytes;
  }

  /// The lowest place in a free range for a block, or an empty range.
  Range place_in(Range free, std::uint64_t size) const;

  /// Must precede any other call about a block. False without heap.
  bool reserve(Range block) noexcept;

  /// Counts a new block's pages as resident. If some are not mapped, it claims them, and returns
  /// the claim: map() or drop() must follow.
  Range claim(Range block) noexcept;
  System::Mapping map(Lock& lock, Range claim, Range block) noexcept;
  void drop(Range claim) noexcept;

  void note_use(Range block) noexcept { states_.fresh.insert(space_.pages_around(block)); }
  void forget_use() noexcept { states_.fresh.clear(); }

  /// Adds pages of a free range to `returns`, the highest first, until what stays is allowed.
  /// Only pages that touch `only` are taken.
  void choose_returns(Range free, Range only, const Allowance& allowance,
                      Returns& returns) noexcept;
  /// False if the system took none of them.
  bool hand_back(Lock& lock, Returns& returns) noexcept;

  // page_moves.cpp has these three.
  using Chunks = boost::container::static_vector<std::uint32_t, 256>;
  /// The first chunks inside a new block that have no memory behind them. Call it before claim().
  Chunks vacant_chunks_in(Range block) const;
  /// A written chunk that lies wholly in a free range.
  std::optional<std::uint64_t> spare_chunk_in(Range free) const;
  /// Puts the memory of a spare chunk behind a vacant one, once that is mapped.
  System::Mapping move(Lock& lock, std::uint64_t spare, std::uint64_t vacant) noexcept;

  bool covers(Range block) const { return states_.mapped.contains_all(pages_needed_by(block)); }

 private:
  // Each hole costs the process one of its mappings, of which Linux allows 65,530. Beyond these
  // limits, a hole's memory goes back and its addresses stay.
  static constexpr std::uint64_t min_hole_bytes = 64 << 10;
  static constexpr std::int64_t max_islands = 4096;

  Range pages_needed_by(Range block) const {
    return space_.pages_around({block.begin - guard_bytes, block.end + guard_bytes});
  }
  Range last_unmapped_run(Range pages) const;
  int mapped_neighbours(Range pages) const;
  void set_mapped(Range pages, bool mapped);
  Range surplus_of(Range run, const Allowance& allowance) const;
  void add_return(Range pages, Returns& returns);
  void return_to_system(Returns::Entry& entry) const;

  AddressSpace& space_;
  PageStates states_;
  HugePages huge_pages_;
  std::uint64_t incoming_ = 0;  // Pages that are claimed, and not mapped yet.
  std::uint64_t leaving_ = 0;   // Resident pages that are being given back.
  std::int64_t islands_ = 0;    // Runs of mapped pages.
};

}  // namespace memplan::detail
