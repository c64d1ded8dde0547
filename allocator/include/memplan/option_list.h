// Every option, as MEMPLAN_OPTION(type, name, default). The fields of Options, the MEMPLAN_*
// variables and the Python keywords are all made from this list. A new option goes last.

/// When false, runs do nothing and no allocator is installed.
MEMPLAN_OPTION(bool, enabled, true)
/// "suite", or one of strategy_names().
MEMPLAN_OPTION(std::string, strategy, "suite")
/// The most shape classes kept. The least recently used one makes room.
MEMPLAN_OPTION(std::uint64_t, max_plans, 64)
/// A longer run is not planned.
MEMPLAN_OPTION(std::uint64_t, max_trace_events, 200'000)
/// The pool, which all models share, does not pass this many bytes for this model.
MEMPLAN_OPTION(std::uint64_t, pool_budget, UINT64_MAX)
/// Free pool memory returns to the system within this time. The shortest among models counts.
MEMPLAN_OPTION(double, idle_seconds, 10)
/// Fills freed slices with NaNs, in the whole process, to expose stale pointers.
MEMPLAN_OPTION(bool, fill_freed, false)
/// "info" tells of each plan adopted or abandoned. The others are "warn" and "off".
MEMPLAN_OPTION(std::string, log_level, "warn")
/// Moves the parts of the pool that were written onto huge pages. False in any model counts.
MEMPLAN_OPTION(bool, huge_pages, true)
/// Bytes for this process, or a share of the container, such as "80%", for all its processes
/// together. Requests wait until they fit. The smallest among models counts.
MEMPLAN_OPTION(Setting, memory_limit, {})
/// A request that has waited this long in all is refused. With 0, none waits.
MEMPLAN_OPTION(double, max_wait_seconds, std::numeric_limits<double>::infinity())
/// Further runs of this model wait, in order of arrival. "auto" suits the usable cores, and is the
/// default under a memory_limit.
MEMPLAN_OPTION(Setting, max_concurrent_runs, {})
/// The most kernels that oneDNN keeps, in the whole process. It must be set before their first use.
/// "auto" takes what loaded or embedded plans recorded.
MEMPLAN_OPTION(Setting, kernel_cache, {})
/// For logs, findings and metrics. By default it is the model's class, where that is known.
MEMPLAN_OPTION(std::string, name, {})
/// The container's size, where it cannot be read or there is none.
MEMPLAN_OPTION(Setting, container_memory, {})
/// Names the processes that share a limit. By default they are one container, or one process group.
MEMPLAN_OPTION(std::string, service, {})
/// A call that needs more than this many bytes is served in parts, along its batch dimension.
/// "auto" chooses the size. The batch's rows must not depend on each other.
MEMPLAN_OPTION(Setting, split_batches, {})
/// The most bytes that a service keeps on disk. A tensor that would be refused is then backed by a
/// file. With no memory_limit, it implies "80%". The smallest among models counts.
MEMPLAN_OPTION(Setting, spill, {})
/// Where those files are. By default it is the first of $TMPDIR, /var/tmp and /tmp on a disk.
MEMPLAN_OPTION(std::string, spill_folder, {})
