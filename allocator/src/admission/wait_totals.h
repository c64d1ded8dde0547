#pragma once

#include <cstdint>
#include <optional>

#include "admission/refusal.h"
#include "memplan/stats.h"

namespace memplan::detail {

/// The recent requests that could not start at once, for advice.
struct Shortfall {
  /// A few waits are what a limit is for.
  static constexpr std::uint64_t notable_waits = 16;

  struct Waits {
    std::uint64_t count = 0;
    Seconds time{0};
  };

  /// False once it is old, or with no refusal and few waits.
  bool is_notable(Seconds now) const;

  Waits for_memory;
  Waits for_turns;
  Waits for_newcomer;  ///< Nothing told their size, so they went one at a time.
  std::uint64_t refusals = 0;
  std::uint64_t demand_bytes = 0;  ///< The largest that lacked memory.
  std::uint64_t limit_needed = 0;  ///< For each of those to have started at once.
  bool is_exhausted = false;
  Seconds latest = Seconds::min();
};

/// The totals of Stats about waiting.
struct WaitTotals {
  /// One wait that counts in queue_length.
  struct Open {
    std::optional<Seconds> since;
    Shortfall::Waits Shortfall::* cause = nullptr;  ///< Null if there is nothing to advise.
  };

  void begin(Open& wait, Seconds now);
  /// Returns the time that it waited.
  Seconds end(Open& wait, Seconds now);
  void note_lack(std::uint64_t demand_bytes, std::uint64_t limit_needed, Seconds now);
  void note_refusal(const Refusal& refusal, Seconds now);
  void add_to(Stats& stats) const;

  std::uint64_t waits = 0;
  Seconds waited{0};
  std::uint64_t refusals = 0;
  std::uint64_t queued = 0;
  std::uint64_t most_queued = 0;
  Shortfall shortfall;
};

}  // namespace memplan::detail
