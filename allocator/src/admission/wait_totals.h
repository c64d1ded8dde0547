#pragma once

#include <cstdint>
#include <optional>

#include "admission/refusal.h"
#include "admission/request_log.h"
#include "memplan/stats.h"

namespace memplan::detail {

/// The recent requests that could not start at once, for advice.
struct Shortfall {
  /// A few waits are what a limit is for.
  static constexpr std::uint64_t notable_waits = 16;
  static constexpr Seconds notable_time{5};

  struct Waits {
    bool are_notable() const { return count >= notable_waits || time >= notable_time; }

    std::uint64_t count = 0;
    Seconds time{0};
  };

  /// False once it is old, or with no refusal and few waits.
  bool is_notable(Seconds now) const;
  void take_need_of(const Shortfall& other, Seconds now);

  Waits for_memory;
  Waits for_turns;
  Waits for_newcomer;  ///< Nothing told their size, so they went one at a time.
  std::uint64_t refusals = 0;
  std::uint64_t demand_bytes = 0;  ///< The largest that lacked memory.
  std::uint64_t limit_needed = 0;  ///< For each of those to have started at once.
  bool needs_more = false;         ///< One was refused before it had shown all that it needs.
  std::uint64_t kept_bytes = 0;    ///< The most that tensors outside requests held meanwhile.
  Seconds latest = Seconds::min();

  // The gate adds these, as they are now.
  bool is_exhausted = false;
  bool has_served = false;
  bool may_spill = false;
  std::uint64_t room_bytes = 0;
  double share = 0;
  std::uint64_t workers = 0;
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
  void note_lack(std::uint64_t demand_bytes, std::uint64_t limit_needed, std::uint64_t kept_bytes,
                 Seconds now);
  void note_refusal(const Refusal& refusal, Seconds now);
  void add_to(Stats& stats) const;

  std::uint64_t waits = 0;
  Seconds waited{0};
  std::uint64_t refusals = 0;
  std::uint64_t queued = 0;
  std::uint64_t most_queued = 0;
  Shortfall shortfall;
  Distributions distributions;
};

}  // namespace memplan::detail
