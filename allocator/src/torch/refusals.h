#pragma once

#include "memplan/memory_limit_error.h"

namespace memplan::detail {

/// Call it while a refusal that came from an allocation is being handled. It throws that on, in a
/// form that gets through LibTorch's operators to their caller.
[[noreturn]] void rethrow_through_libtorch(const MemoryLimitError& refusal);

}  // namespace memplan::detail
