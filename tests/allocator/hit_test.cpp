// Counts the process's calls to the heap and to locks, by standing in for them.

#include <c10/core/CPUAllocator.h>
#include <dlfcn.h>
#include <gtest/gtest.h>
#include <memplan/model_memory.h>

#include <array>

namespace {

thread_local int heap_calls = 0;
thread_local int lock_calls = 0;

template <class Function>
Function* original(Function* /*own*/, const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {
void* __libc_malloc(std::size_t);
void* __libc_memalign(std::size_t, std::size_t);
void __libc_free(void*);

void* malloc(std::size_t size) noexcept {
  ++heap_calls;
  return __libc_malloc(size);
}
int posix_memalign(void** result, std::size_t alignment, std::size_t size) noexcept {
  ++heap_calls;
  *result = __libc_memalign(alignment, size);
  return *result != nullptr ? 0 : ENOMEM;
}
void free(void* pointer) noexcept {
  ++heap_calls;
  __libc_free(pointer);
}
int pthread_mutex_lock(pthread_mutex_t* mutex) noexcept {
  ++lock_calls;
  using Lock = int(pthread_mutex_t*);
  return original<Lock>(nullptr, "pthread_mutex_lock")(mutex);
}
}
#pragma GCC visibility pop

namespace {

/// The calls to the heap and to locks that the allocations of one run make.
std::pair<int, int> calls_of_run(memplan::ModelMemory& memory, int skipped_layer) {
  const auto run = memory.run();
  heap_calls = lock_calls = 0;
  std::array<c10::DataPtr, 3> live;
  for (int layer = 0; layer < 100; ++layer) {
    if (layer != skipped_layer)
      live[layer % 3] = c10::GetCPUAllocator()->allocate(20'000 * (1 + layer % 4));
  }
  for (auto& slice : live) slice.clear();
  return {heap_calls, lock_calls};
}

TEST(Hit, MakesNoHeapCallAndTakesNoLock) {
  memplan::ModelMemory memory;
  const auto [heap, locks] = calls_of_run(memory, -1);
  EXPECT_GT(heap, 0);  // Tracing shows that the counters work.
  EXPECT_GT(locks, 0);
  calls_of_run(memory, -1);
  memory.wait_for_plans();
  EXPECT_EQ(calls_of_run(memory, -1), std::pair(0, 0));
  EXPECT_EQ(calls_of_run(memory, 99), std::pair(0, 0));  // Out of step as well.
  EXPECT_EQ(memory.stats().runs_replayed, 2);
}

}  // namespace
