#pragma once

#include <cstdint>

#include "base/fork_safe_mutex.h"
#include "pool/address_space.h"
#include "pool/huge_pages.h"

namespace memplan::detail {

/// Notices large blocks that the program leaves mostly unwritten, such as a key-value cache.
/// malloc unmaps those when they are freed. Kept, they would fill up as the writes move about.
/// The pool's lock guards it.
class SparseUse {
 public:
  enum class Verdict : std::uint8_t { keep, give_back_block, give_back_all };

  SparseUse(const AddressSpace& space, const HugePages& huge_pages)
      : space_(space), huge_pages_(huge_pages) {}

  /// Decides about the pages of a block that was just freed. It may let go of the lock for a while.
  Verdict judge(Lock& lock, Range block, bool was_lease) noexcept;

  /// Whether a sparse block was freed lately.
  bool is_seen() const { return sweeps_since_seen_ < sweeps_to_forget; }
  bool was_ever_seen() const { return !last_block_.empty(); }
  void note_sweep() { sweeps_since_seen_ += is_seen() ? 1 : 0; }

 private:
  // With two, at least one whole interval between sweeps has passed without a sparse block.
  static constexpr int sweeps_to_forget = 2;

  const AddressSpace& space_;
  const HugePages& huge_pages_;
  Range last_block_;
  std::uint64_t last_pattern_ = 0;  // A hash of how much of each of its chunks was written.
  std::uint64_t repeats_ = 0;
  int sweeps_since_seen_ = sweeps_to_forget;
};

}  // namespace memplan::detail
