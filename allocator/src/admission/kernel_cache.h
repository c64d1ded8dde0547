#pragma once

#include "admission/limits.h"
#include "base/log.h"

namespace memplan::detail {

/// Bounds oneDNN's and ideep's caches, if the limits call for it. They can only be reached through
/// the environment, where the user's own values stay. Warns if it comes too late.
void bound_kernel_caches(const Limits& limits, System& system, const Log& log);

/// What the environment says.
std::optional<std::uint64_t> kernel_cache_in_force();

}  // namespace memplan::detail
