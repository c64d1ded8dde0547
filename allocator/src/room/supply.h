#pragma once

#include <array>
#include <cstdint>

#include "base/system.h"

// What passes between the room and the queue that gives it out.

namespace memplan::detail {

/// The room where there is no limit. Sums of a few of these do not overflow.
inline constexpr std::uint64_t boundless_bytes = std::uint64_t{1} << 56;

/// The facts that a queue decides by.
struct Supply {
  std::uint64_t room = boundless_bytes;  ///< What tensors and reservations may take now.
  std::uint64_t used = 0;                ///< By tensors, inside requests or not.
  /// Requests may pass their reservations by this much, all together, without exploring.
  std::uint64_t leeway = boundless_bytes;
  std::uint64_t may_return = 0;  ///< The room has been this much larger, and may be again.
  bool will_grow = false;        ///< More room is on its way to the first in line.
  bool may_explore = true;       ///< The right to have an explorer comes with the room.
  bool may_spill = false;        ///< A request that would be refused can go on with files.
  bool others_spill = false;     ///< Another queue has an active request that does.
  bool is_final = false;         ///< All that could be given back has been.
};

/// What a queue holds and waits for, as bytes of room. Other workers read it as it lies in memory.
struct Needs {
  std::uint64_t claimed = 0;  ///< By tensors, and by reservations that are in use.
  std::uint64_t heap = 0;     ///< The part of that which is for malloc.
  std::uint64_t held = 0;     ///< The part that tensors hold in requests.
  std::uint64_t kept = 0;     ///< The part that tensors hold outside requests.
  std::uint64_t earlier = 0;  ///< The part that requests before the oldest wait will give back.
  std::uint64_t held_waiting = 0;  ///< The most that a request which is waiting holds.
  // The room in which any wait would go on, the first would, and all would. Zero with no wait.
  std::uint64_t for_any = 0;
  std::uint64_t for_first = 0;
  std::uint64_t for_all = 0;
  /// The least possible for a request that has started, and the most possible with no wait.
  Seconds first_since = Seconds::max();
  Seconds moved_at{0};
  bool is_moving = false;
  bool is_busy = false;  ///< It has a request, open or waiting.
  bool has_explorer = false;
  bool wants_explorer = false;
  bool is_spilling = false;
  bool is_exiting = false;
  std::array<bool, 2> padding{};  ///< So that every byte has a value.
};

}  // namespace memplan::detail
