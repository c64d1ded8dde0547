#pragma once

#include <algorithm>
#include <cstdint>

#include "base/system.h"

namespace memplan::detail {

/// What one queue tells those of a service's other processes. The sum of theirs is all that it
/// needs to know of them, so the queues decide as one would.
struct QueueSummary {
  std::uint64_t promised_bytes = 0;    ///< Reserved, and not taken yet.
  std::uint64_t owed_bytes = 0;        ///< Not reserved now, but requests will come back for it.
  std::uint64_t overtaking_bytes = 0;  ///< Of those that started before the first in line.
  std::uint64_t admitted = 0;
  std::uint64_t moving = 0;          ///< Those that are not blocked.
  std::uint64_t earlier_moving = 0;  ///< Those of them that overtook nobody.
  std::uint64_t busy_queues = 0;
  std::uint64_t explorer_kind = 0;  ///< Zero if there is no explorer.
  Seconds explorer_wanted_since = Seconds::max();
  Seconds first_since = Seconds::max();  ///< Of the first in line.
  std::uint64_t first_bytes = 0;
  std::uint64_t growth_bytes = 0;  ///< The most that a request which has started is waiting for.
  std::uint64_t most_held_by_blocked = 0;  ///< Set only while none of its requests can move.
  Seconds moved_at{0};

  void add(const QueueSummary& other) {
    promised_bytes += other.promised_bytes;
    owed_bytes += other.owed_bytes;
    overtaking_bytes += other.overtaking_bytes;
    admitted += other.admitted;
    moving += other.moving;
    earlier_moving += other.earlier_moving;
    busy_queues += other.busy_queues;
    explorer_kind = std::max(explorer_kind, other.explorer_kind);
    explorer_wanted_since = std::min(explorer_wanted_since, other.explorer_wanted_since);
    if (other.first_since < first_since) {
      first_since = other.first_since;
      first_bytes = other.first_bytes;
    }
    growth_bytes = std::max(growth_bytes, other.growth_bytes);
    most_held_by_blocked = std::max(most_held_by_blocked, other.most_held_by_blocked);
    moved_at = std::max(moved_at, other.moved_at);
  }
};

/// The room where there is no limit. Sums of a few of these do not overflow.
inline constexpr std::uint64_t boundless_bytes = std::uint64_t{1} << 56;

/// The facts that a queue decides by.
struct Supply {
  /// What this process's tensors may hold now.
  std::uint64_t room = boundless_bytes;
  /// The same if other processes had no requests and no free pages.
  std::uint64_t whole_room = boundless_bytes;
  std::uint64_t used = 0;  ///< Of the room.
  /// Tensors and stopped workers of other processes, which whole_room leaves out.
  std::uint64_t idle_elsewhere = 0;
  QueueSummary elsewhere;
  Seconds now{0};
  bool awaits_spare_pages = false;  ///< Other processes have free pages that they can give back.
  bool is_final = false;  ///< All that could be given back has been, so waits may be refused.
};

}  // namespace memplan::detail
