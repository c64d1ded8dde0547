#pragma once

namespace memplan::detail {

/// Makes memplan LibTorch's CPU allocator, once and for good. Throws Error if LibTorch ignores it.
void install_allocator();

/// False once another allocator was installed after memplan's.
bool allocator_is_current();

}  // namespace memplan::detail
