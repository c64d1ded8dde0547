#pragma once

#include <dlfcn.h>
#include <malloc.h>

#include <cstddef>
#include <cstdlib>
#include <cstring>

namespace memplan::detail {

/// The mallocs that the process has loaded. Each keeps freed pages until its own function is
/// called: malloc_trim() frees nothing of a preloaded one's.
class Mallocs {
 public:
  void release_free_pages() const {
    malloc_trim(0);
    if (gperftools_ != nullptr) gperftools_();
    if (tcmalloc_ != nullptr) tcmalloc_(~std::size_t{0} / 2);
    if (mimalloc_ != nullptr) mimalloc_(true);
    // 4096 is MALLCTL_ARENAS_ALL.
    if (jemalloc_ != nullptr) jemalloc_("arena.4096.purge", nullptr, nullptr, nullptr, 0);
  }

  /// mimalloc gives back only what the calling thread has freed.
  bool release_for_all_threads() const { return mimalloc_ == nullptr; }

  /// Each of glibc's arenas may keep 64 MiB free at its top, and malloc_trim() frees only the main
  /// one's. Setting one threshold stops both from adapting, so both are set. A user
  /// who has chosen either keeps both as they are.
  static void keep_little_at_the_top() {
    constexpr int threshold_bytes = 4 << 20;
    const char* const tunables = std::getenv("GLIBC_TUNABLES");
    if (std::getenv("MALLOC_MMAP_THRESHOLD_") != nullptr ||
        std::getenv("MALLOC_TRIM_THRESHOLD_") != nullptr ||
        (tunables != nullptr && std::strstr(tunables, "_threshold=") != nullptr)) {
      return;
    }
    mallopt(M_TRIM_THRESHOLD, threshold_bytes);
    mallopt(M_MMAP_THRESHOLD, threshold_bytes);
  }

 private:
  template <class Function>
  static Function* find(const char* name) {
    return reinterpret_cast<Function*>(dlsym(RTLD_DEFAULT, name));
  }

  using Control = int(const char*, void*, std::size_t*, void*, std::size_t);

  void (*const gperftools_)() = find<void()>("MallocExtension_ReleaseFreeMemory");
  std::size_t (*const tcmalloc_)(std::size_t) =
      find<std::size_t(std::size_t)>("MallocExtension_Internal_ReleaseMemoryToSystem");
  void (*const mimalloc_)(bool) = find<void(bool)>("mi_collect");
  Control* const jemalloc_ = find<Control>("mallctl");
};

}  // namespace memplan::detail
