#pragma once

#include <memory>

#include "core/run_state.h"

// The runs that are open on the calling thread, innermost first. The thread owns them.

namespace memplan::detail {

/// Initial-exec, so that reading it is one instruction even in a shared library.
[[gnu::tls_model("initial-exec")]] extern constinit thread_local RunState* innermost_run;

/// The innermost run, after closing those that other threads abandoned.
RunState* current_run() noexcept;

std::shared_ptr<RunState> open_run(RunSetup setup);

/// Any thread may call this, in any order.
void close_run(RunState& run, bool completed) noexcept;

/// Tells the thread's runs of a free. False if the pointer is not from the pool, and so is still
/// to be freed.
bool free_in_runs(void* pointer) noexcept;

}  // namespace memplan::detail
