#pragma once

#include <cstdint>

#include "base/fork_safe_mutex.h"
#include "pool/address_space.h"
#include "pool/huge_pages.h"
#include "pool/page_states.h"

namespace memplan::detail {

/// Makes the system calls that map, move and give back a pool's pages, and keeps their states
/// true whether or not a call succeeds. Pool and FreePages choose which pages.
///
/// The pool's lock guards it. A function that is given the lock lets go of it for each system
/// call, and meanwhile the pages concerned are `unavailable`. A `block` is a range of bytes.
/// Invariant: every byte within guard_bytes of a block in use is mapped.
class Pages {
 public:
  /// Kernels of QNNPACK and XNNPACK read a few bytes around a tensor.
  static constexpr std::uint64_t guard_bytes = 128;
  /// The lowest offset of a block. The chunk below holds its guard.
  static constexpr std::uint64_t origin = huge_page_bytes;

  explicit Pages(AddressSpace& space) : space_(space), huge_pages_(space, states_) {}

  HugePages& huge_pages() { return huge_pages_; }
  const PageStates& states() const { return states_; }
  std::uint64_t resident_bytes() const { return space_.bytes_of(states_.resident.size()); }
  std::uint64_t leaving_bytes() const { return space_.bytes_of(leaving_); }
  std::uint64_t unwritten_bytes(Lock& lock) const;
  /// Includes the pages that are about to be mapped.
  std::uint64_t mapped_bytes() const { return space_.bytes_of(states_.mapped.size() + incoming_); }
  bool covers(Range block) const { return states_.mapped.contains_all(pages_needed_by(block)); }
  /// Each gap between mapped pages costs the process one of the 65,530 mappings that Linux allows.
  bool may_make_gap() const { return mappings_ < max_mappings; }

  /// The lowest place for a block in a hole, or an empty range.
  Range place_in(Range hole, std::uint64_t size) const;

  /// Makes room for a block's states, before any other call about it. False if the heap is full.
  bool reserve(Range block) noexcept;

  /// Counts a new block's pages as resident. If some are not mapped, it keeps other blocks off
  /// them and returns them as a claim. Then map() or drop() must follow.
  Range claim(Range block) noexcept;
  System::Mapping map(Lock& lock, Range claim, Range block) noexcept;
  void drop(Range claim) noexcept;

  void note_use(Range block) noexcept { states_.recently_used.insert(space_.pages_around(block)); }
  void forget_use() noexcept { states_.recently_used.clear(); }

  /// Gives back a run of free pages that are mapped and available.
  void give_back(Lock& lock, Range pages) noexcept;
  /// Puts the memory of a free chunk behind a mapped chunk that has none.
  System::Mapping move(Lock& lock, std::uint64_t spare, std::uint64_t vacant) noexcept;
  /// Lets the kernel take the memory of free chunks if it runs short. They stay counted as
  /// resident, and unwritten_bytes() shows what it took.
  void offer(Lock& lock, Range chunks) noexcept;
  /// An offer takes microseconds. Going round its pages would cost a page fault for each of them.
  void wait_for_offers(Lock& lock) const;

 private:
  static constexpr std::int64_t max_mappings = 4096;

  Range pages_needed_by(Range block) const {
    return space_.pages_around({block.begin - guard_bytes, block.end + guard_bytes});
  }
  Range last_unmapped_run(Range pages) const;
  int mapped_neighbours(Range pages) const;
  void set_mapped(Range pages, bool mapped);
  bool unmap(std::byte* start, std::uint64_t size) const;

  AddressSpace& space_;
  PageStates states_;
  HugePages huge_pages_;
  std::uint64_t incoming_ = 0;  // Pages that are claimed, and not mapped yet.
  std::uint64_t leaving_ = 0;   // Resident pages that are being given back.
  std::int64_t mappings_ = 0;   // Runs of consecutive mapped pages.
  int offers_under_way_ = 0;
};

}  // namespace memplan::detail
