#pragma once

#include <cstdint>
#include <optional>

#include "pool/live_slices.h"
#include "replay/schedule.h"

namespace memplan::detail {

/// Room for an allocation that has no slot, or whose slot is taken or too small.
struct Loan {
  std::uint64_t offset = 0;
  std::uint32_t slot = no_slot;  ///< The slot that lends it, unless it is in a gap.
};

/// Proposes room below `top` and between the live slices, where it is least in the way of the slots
/// from `next` on. It takes a bounded time and no heap. Replay checks what it proposes.
std::optional<Loan> propose_loan(const Schedule& schedule, const LiveSlices& live,
                                 std::uint64_t top, std::uint32_t next, std::uint64_t size);

}  // namespace memplan::detail
