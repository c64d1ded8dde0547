#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "memplan/export.h"

namespace memplan {

/// Running totals over finished runs, and the present state of the plans and the pool.
struct MEMPLAN_API Stats {
  std::uint64_t runs = 0;
  std::uint64_t runs_traced = 0;
  std::uint64_t runs_replayed = 0;  ///< A run can be both traced and replayed.

  std::uint64_t planned_bytes = 0;    ///< Served from a slot.
  std::uint64_t borrowed_bytes = 0;   ///< The part of planned_bytes that took another's slot.
  std::uint64_t unplanned_bytes = 0;  ///< Served another way, and freed within the run.
  std::uint64_t output_bytes = 0;     ///< Served another way, and not freed by the run.

  std::uint64_t deviations = 0;
  std::map<std::string, std::uint64_t> deviations_by_reason;
  std::map<std::string, std::uint64_t> deviations_by_operator;

  std::uint64_t plans = 0;
  std::uint64_t plans_adopted = 0;
  std::uint64_t plans_abandoned = 0;  ///< Replaced, evicted or given up.
  std::uint64_t arena_bytes = 0;      ///< Of the largest plan.
  std::uint64_t bound_bytes = 0;      ///< The least that this plan's arena could be.

  // All models in the process share the pool.
  std::uint64_t pool_bytes = 0;  ///< Held from the system, in use or not.
  std::uint64_t pool_peak_bytes = 0;
  std::uint64_t pool_used_bytes = 0;  ///< Leased to runs, or held by tensors.

  /// One object, with the fields' names as keys.
  std::string to_json() const;
};

}  // namespace memplan
