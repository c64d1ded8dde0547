#pragma once

#include "base/fork_safe_mutex.h"
#include "base/log.h"
#include "memplan/stats.h"
#include "pool/pool.h"
#include "replay/run_report.h"

namespace memplan::detail {

/// Adds up one owner's runs, and warns of the first that each limit stopped. Thread-safe.
class Totals {
 public:
  Totals(const Log& log, Pool& pool) : log_(log), pool_(pool) {}

  void add(const RunReport& run);

  /// All but the statistics about plans.
  Stats read() const;

 private:
  const char* first_warning_for(const RunReport& run);

  const Log log_;
  Pool& pool_;

  mutable ForkSafeMutex mutex_;  // Guards all that follows.
  Stats totals_;
  bool warned_of_refusal_ = false;
  bool warned_of_budget_ = false;
  bool warned_of_length_ = false;
};

}  // namespace memplan::detail
