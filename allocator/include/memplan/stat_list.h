// Every statistic, as MEMPLAN_STAT(type, name, kind, meaning). The fields of Stats in C++ and
// Python, the keys of its JSON and the metrics are all made from this list. A new one goes last.

MEMPLAN_STAT(std::uint64_t, runs, counter, "Finished runs")
MEMPLAN_STAT(std::uint64_t, runs_traced, counter, "Runs that were traced")
MEMPLAN_STAT(std::uint64_t, runs_replayed, counter, "Runs that followed a plan, traced or not")

MEMPLAN_STAT(std::uint64_t, planned_bytes, counter, "Served from a slot")
MEMPLAN_STAT(std::uint64_t, borrowed_bytes, counter, "Planned bytes that took another's slot")
MEMPLAN_STAT(std::uint64_t, unplanned_bytes, counter, "Served another way, and freed in the run")
MEMPLAN_STAT(std::uint64_t, output_bytes, counter, "Served another way, and not freed by the run")

MEMPLAN_STAT(std::uint64_t, deviations, counter, "Events that departed from a plan")
MEMPLAN_STAT(CountsByName, deviations_by_reason, counter, "The same, by reason")
MEMPLAN_STAT(CountsByName, deviations_by_operator, counter, "The same, by operator")

MEMPLAN_STAT(std::uint64_t, plans, gauge, "Plans held")
MEMPLAN_STAT(std::uint64_t, plans_adopted, counter, "Plans made or loaded")
MEMPLAN_STAT(std::uint64_t, plans_abandoned, counter, "Plans replaced, evicted or given up")
MEMPLAN_STAT(std::uint64_t, arena_bytes, gauge, "Of the largest plan: held, evicted or derived")
MEMPLAN_STAT(std::uint64_t, bound_bytes, gauge, "The least that this plan's arena could be")

MEMPLAN_STAT(std::uint64_t, pool_bytes, gauge, "Held by the pool of all models, in use or not")
MEMPLAN_STAT(std::uint64_t, pool_peak_bytes, gauge, "The most that the pool has held")
MEMPLAN_STAT(std::uint64_t, pool_used_bytes, gauge, "Leased to runs, or held by tensors")

MEMPLAN_STAT(std::uint64_t, waits, counter, "Times that a run waited, to start or for memory")
MEMPLAN_STAT(double, wait_seconds, counter, "The total length of those waits")
MEMPLAN_STAT(std::uint64_t, refusals, counter, "Times that MemoryLimitError was thrown")
MEMPLAN_STAT(std::uint64_t, queue_length, gauge, "This model's runs that are waiting")
MEMPLAN_STAT(std::uint64_t, queue_peak_length, gauge, "The most that ever were waiting")
MEMPLAN_STAT(std::uint64_t, limit_bytes, gauge, "The memory_limit of the process, or 0")
MEMPLAN_STAT(std::uint64_t, headroom_bytes, gauge, "What runs could yet take under the limit")

MEMPLAN_STAT(double, recent_planned_share, gauge, "Of the bytes that about the last 32 runs freed")
MEMPLAN_STAT(std::uint64_t, service_workers, gauge, "The processes that share its limits, or 0")
MEMPLAN_STAT(std::uint64_t, service_bytes, gauge, "What counts against a share, or 0")
MEMPLAN_STAT(std::uint64_t, service_peak_bytes, gauge,
             "The most of that which this process has seen")

MEMPLAN_STAT(std::uint64_t, spilled_bytes, gauge, "Of the process's tensors that files back")
MEMPLAN_STAT(std::uint64_t, spill_peak_bytes, gauge, "The most that they have been")
MEMPLAN_STAT(std::uint64_t, spilled_tensors, counter, "Tensors that the process has put in files")
