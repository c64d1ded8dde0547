#pragma once

#include "base/log.h"
#include "room/limits.h"

namespace memplan::detail {

/// Bounds oneDNN's and ideep's caches, if the limits call for it. They can only be reached through
/// the environment, where a value stays unless `replaces`. Warns if it comes too late, and returns
/// whether it set oneDNN's bound.
///
/// Adding a variable races with getenv(), so call it only during set-up.
bool bound_kernel_caches(const Limits& limits, bool replaces, System& system, const Log& log);

/// What the environment says.
std::optional<std::uint64_t> kernel_cache_in_force();

}  // namespace memplan::detail
