// Every statistic, as MEMPLAN_STAT(type, name). The fields of Stats in C++ and Python, and the keys
// of its JSON, are all made from this list. A new statistic goes last.

MEMPLAN_STAT(std::uint64_t, runs)
MEMPLAN_STAT(std::uint64_t, runs_traced)
/// A run can be both traced and replayed.
MEMPLAN_STAT(std::uint64_t, runs_replayed)

/// Served from a slot.
MEMPLAN_STAT(std::uint64_t, planned_bytes)
/// The part of planned_bytes that took another's slot.
MEMPLAN_STAT(std::uint64_t, borrowed_bytes)
/// Served another way, and freed within the run.
MEMPLAN_STAT(std::uint64_t, unplanned_bytes)
/// Served another way, and not freed by the run.
MEMPLAN_STAT(std::uint64_t, output_bytes)

MEMPLAN_STAT(std::uint64_t, deviations)
MEMPLAN_STAT(CountsByName, deviations_by_reason)
MEMPLAN_STAT(CountsByName, deviations_by_operator)

MEMPLAN_STAT(std::uint64_t, plans)
MEMPLAN_STAT(std::uint64_t, plans_adopted)
/// Replaced, evicted or given up.
MEMPLAN_STAT(std::uint64_t, plans_abandoned)
/// Of the largest plan, among those held, evicted or derived.
MEMPLAN_STAT(std::uint64_t, arena_bytes)
/// The least that this plan's arena could be.
MEMPLAN_STAT(std::uint64_t, bound_bytes)

/// Held from the system by the pool that all models share, in use or not.
MEMPLAN_STAT(std::uint64_t, pool_bytes)
MEMPLAN_STAT(std::uint64_t, pool_peak_bytes)
/// Leased to runs, or held by tensors.
MEMPLAN_STAT(std::uint64_t, pool_used_bytes)

/// Times that a run had to wait, to start or for more memory, and their total length.
MEMPLAN_STAT(std::uint64_t, waits)
MEMPLAN_STAT(double, wait_seconds)
MEMPLAN_STAT(std::uint64_t, refusals)
/// This model's runs that are waiting now, and the most that ever were.
MEMPLAN_STAT(std::uint64_t, queue_length)
MEMPLAN_STAT(std::uint64_t, queue_peak_length)
/// The memory_limit in force for the process, or 0.
MEMPLAN_STAT(std::uint64_t, limit_bytes)
