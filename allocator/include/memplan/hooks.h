#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "memplan/export.h"
#include "memplan/memory_limit_error.h"

// What memplan's own bindings need of the allocator. None of it is public.

namespace memplan::detail {

class RequestState;

MEMPLAN_API bool has_memory_limit() noexcept;
/// The refusal that the text of an error holds, or that it stands for.
MEMPLAN_API std::optional<MemoryLimitError> refusal_in(std::string_view text);

/// The calling thread's latest, since its request or run began.
MEMPLAN_API std::optional<MemoryLimitError> latest_refusal();

/// Memory for a host's own array of at least a page, which the limit treats as a tensor. Null if it
/// is refused.
MEMPLAN_API void* allocate_array(std::size_t size, bool is_zeroed) noexcept;
MEMPLAN_API void free_array(void* array) noexcept;

MEMPLAN_API bool thread_has_run() noexcept;
/// Of the calling thread's innermost run.
MEMPLAN_API bool run_is_traced() noexcept;

/// `namer` gives the path of the module that is running on the calling thread, for all traces.
MEMPLAN_API void set_module_namer(std::string (*namer)()) noexcept;

/// What a language that hosts the library does for its threads. Any thread may call them.
struct HostHooks {
  /// Lets the host's other threads run. Returns what `resume` needs, or null if it is not needed.
  void* (*pause)();
  void (*resume)(void* paused);
  /// Between the two: runs the host's signal handlers, and tells whether one ended the wait.
  bool (*is_interrupted)();
  /// The request that the calling thread works for, by the host's own account, or null.
  std::shared_ptr<RequestState> (*find_request)();
  /// Throws a refusal in the form that the host wants from an operator, or returns if it has none.
  void (*throw_refusal)(const MemoryLimitError& refusal);
};

/// `hooks` must outlive every wait that starts while it is set. Null removes them.
MEMPLAN_API void set_host_hooks(const HostHooks* hooks) noexcept;

/// Ends memplan's threads until the next run, and gives back the free pages that it would have.
MEMPLAN_API void park_background_thread();

}  // namespace memplan::detail
