#pragma once

#include "memplan/export.h"

// What a worker observes of its malloc, since a variable that was set proves nothing. They are C
// functions, so that Python's worker can call them too.

extern "C" {
MEMPLAN_API const char* memplan_malloc_library();
/// Whether freed memory stays with the process, on a thread other than the first.
MEMPLAN_API bool memplan_malloc_never_purges();
/// False if LibTorch has an allocator of its own for tensors, as on aarch64.
MEMPLAN_API bool memplan_malloc_serves_tensors();
}
