#pragma once

#include <atomic>
#include <cstddef>
#include <cstring>

// Aids for finding stale pointers into the pool. The sanitizer's functions are weak, so they also
// work when only the host program is built with AddressSanitizer.

extern "C" {
[[gnu::weak, gnu::visibility("default")]] void __asan_poison_memory_region(const volatile void*,
                                                                           std::size_t);
[[gnu::weak, gnu::visibility("default")]] void __asan_unpoison_memory_region(const volatile void*,
                                                                             std::size_t);
}

namespace memplan::detail {

/// Process-wide, and never cleared. Relaxed everywhere: it publishes no data.
inline constinit std::atomic<bool> fill_freed_bytes{false};

inline bool scrubbing() {
  return &__asan_poison_memory_region != nullptr ||
         fill_freed_bytes.load(std::memory_order_relaxed);
}

inline void mark_live(const void* bytes, std::size_t size) {
  if (&__asan_unpoison_memory_region != nullptr) __asan_unpoison_memory_region(bytes, size);
}

inline void mark_unused(const void* bytes, std::size_t size) {
  if (&__asan_poison_memory_region != nullptr) __asan_poison_memory_region(bytes, size);
}

inline void scrub(void* bytes, std::size_t size) {
  if (fill_freed_bytes.load(std::memory_order_relaxed)) {
    mark_live(bytes, size);
    std::memset(bytes, 0xff, size);  // All ones is a NaN in every floating-point width.
  }
  mark_unused(bytes, size);
}

}  // namespace memplan::detail
