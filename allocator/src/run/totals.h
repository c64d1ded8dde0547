#pragma once

#include "base/fork_safe_mutex.h"
#include "memplan/stats.h"
#include "pool/pool.h"
#include "replay/run_report.h"

namespace memplan::detail {

/// Adds up one owner's runs. Thread-safe.
class Totals {
 public:
  explicit Totals(Pool& pool) : pool_(pool) {}

  void add(const RunReport& run);

  /// All but the statistics about plans.
  Stats read() const;

 private:
  Pool& pool_;

  mutable ForkSafeMutex mutex_;  // Guards what follows.
  Stats totals_;
};

}  // namespace memplan::detail
