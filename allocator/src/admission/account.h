#pragma once

#include "admission/turns.h"
#include "admission/wait_totals.h"
#include "room/limits.h"

namespace memplan::detail {

class Gate;

/// One model at the gate. Its limits apply while it lives, and it must outlive its permits.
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
  Turns turns;  ///< For a number in max_concurrent_runs.
  WaitTotals totals;
};

}  // namespace memplan::detail
