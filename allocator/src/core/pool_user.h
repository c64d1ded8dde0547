#pragma once

#include <cstdint>

#include "core/worker.h"
#include "memplan/options.h"

namespace memplan::detail {

/// Applies the options that concern the shared pool, for as long as it lives.
class PoolUser {
 public:
  explicit PoolUser(const Options& options);

  /// At most the machine's memory, so no plan can ask for an absurd arena.
  std::uint64_t budget() const { return budget_; }

 private:
  std::uint64_t budget_;
  Worker::IdleTime idle_time_;
};

}  // namespace memplan::detail
