#pragma once

#include <cstdint>

#include "pool/live_slices.h"
#include "replay/schedule.h"

namespace memplan::detail {

/// Guesses which traced allocation a deviating run is making. A wrong guess costs only memory:
/// Replay checks every slot that it proposes.
class Matcher {
 public:
  explicit Matcher(const Schedule& schedule) : schedule_(schedule) {}

  /// The allocation that should come next.
  std::uint32_t next() const { return next_; }

  /// Expects `slot` next, and nothing outside `visit` until the next call.
  void resume(std::uint32_t slot, Schedule::Visit visit);

  /// Suggests another place where the run may be.
  void hint(std::uint32_t slot) { hint_ = slot; }

  /// The likeliest slot for this size, or no_slot for an extra allocation. Moves past the slot.
  std::uint32_t match(std::uint64_t size);

 private:
  const Schedule& schedule_;
  Schedule::Visit visit_;
  std::uint32_t next_ = 0;
  std::uint32_t hint_ = no_slot;
};

}  // namespace memplan::detail
