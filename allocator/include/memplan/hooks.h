#pragma once

#include <string>

#include "memplan/export.h"

// What memplan's own bindings need of the allocator. None of it is public.

namespace memplan::detail {

MEMPLAN_API bool thread_has_run() noexcept;
/// Of the calling thread's innermost run.
MEMPLAN_API bool run_is_traced() noexcept;

/// `namer` gives the path of the module that is running on the calling thread, for all traces.
MEMPLAN_API void set_module_namer(std::string (*namer)()) noexcept;

/// Ends memplan's thread until the next run, and gives back the free pages that it would have.
MEMPLAN_API void park_background_thread();

}  // namespace memplan::detail
