#pragma once

#include <cstdint>

#include "admission/limits.h"
#include "admission/ticket.h"

namespace memplan::detail {

/// The recent requests that could not start at once, for advice.
struct Shortfall {
  /// A few waits are what a limit is for.
  static constexpr std::uint64_t notable_waits = 16;

  struct Waits {
    std::uint64_t count = 0;
    Seconds time{0};
  };

  Waits for_memory;
  Waits for_turns;
  Waits for_explorer;  ///< Nothing told their size, so they went one at a time.
  std::uint64_t refusals = 0;
  std::uint64_t demand_bytes = 0;  ///< The largest that lacked memory.
  std::uint64_t limit_needed = 0;  ///< For each of those to have started at once.
  bool is_exhausted = false;
  Seconds latest = Seconds::min();
};

/// The totals of Stats about waiting.
struct WaitTotals {
  std::uint64_t waits = 0;
  Seconds waited{0};
  std::uint64_t refusals = 0;
  std::uint64_t queued = 0;
  std::uint64_t most_queued = 0;
  Shortfall shortfall;
};

class Gate;

/// One model at the gate. Its limits apply while it lives, and it must outlive its reservations.
class Account {
 public:
  /// Throws Error if its service cannot be joined.
  Account(Gate& its_gate, Limits its_limits);
  Account(const Account&) = delete;
  Account& operator=(const Account&) = delete;
  ~Account();

  Gate& gate;
  const Limits limits;
  // The gate's lock guards these.
  Turns turns;
  WaitTotals totals;
};

}  // namespace memplan::detail
