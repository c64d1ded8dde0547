#pragma once

#include "memplan/explanation.h"
#include "pool/pool.h"

namespace memplan::detail {

/// What the process holds outside the pool. It takes microseconds.
std::uint64_t resident_outside(Pool& pool);

/// `before_first_run` is what resident_outside() gave then. It takes milliseconds.
MemoryAccount account_of(Pool& pool, std::optional<std::uint64_t> before_first_run);

}  // namespace memplan::detail
