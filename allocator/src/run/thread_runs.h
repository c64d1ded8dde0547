#pragma once

#include <memory>

#include "run/run_state.h"

// The runs that are open on the calling thread, innermost first. The thread owns them.

namespace memplan::detail {

/// Initial-exec, so that reading it is one instruction even in a shared library.
[[gnu::tls_model("initial-exec")]] extern constinit thread_local RunState* innermost_run;

/// The innermost run, after dropping those that other threads closed.
RunState* current_run() noexcept;

/// What a run does inside an open run of the same owner.
enum class Nesting : std::uint8_t {
  starts,
  /// It starts only if it outlasts that run, as in `run = memory.run(x)` in a loop.
  waits,
};

/// Null if the thread is exiting or the heap is exhausted.
std::shared_ptr<RunState> open_run(std::shared_ptr<RunOwner> owner, RunShape request,
                                   Nesting nesting) noexcept;

/// Any thread may call this, in any order, once for each run.
void close_run(RunState& run, bool completed) noexcept;

}  // namespace memplan::detail
