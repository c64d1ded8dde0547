#include "router.h"

#include <c10/core/CPUAllocator.h>

#include <cstring>

#include "core/pool.h"
#include "core/thread_runs.h"
#include "memplan/error.h"
#include "memplan/run_allocator.h"

namespace memplan {
namespace {

using detail::innermost_run;
using detail::Pool;
using detail::RunState;

// Written once, before the router is installed.
constinit c10::Allocator* ordinary = nullptr;
constinit c10::DeleterFnPtr ordinary_deleter = nullptr;

// Set once pool memory was reported to LibTorch's profiler, so that frees are reported too.
// Relaxed: whatever hands a tensor to another thread also publishes this.
constinit std::atomic<bool> ever_profiled{false};

bool profiling() {
  return c10::memoryProfilingEnabled() || FLAGS_caffe2_report_cpu_memory_usage;
}

[[gnu::noinline]] void report_to_profiler(void* pointer, std::size_t size) {
  ever_profiled.store(true, std::memory_order_relaxed);
  c10::profiledCPUMemoryReporter().New(pointer, size);
}

[[gnu::noinline]] void free_without_hit(void* pointer) {
  if (ever_profiled.load(std::memory_order_relaxed) && Pool::contains(pointer)) {
    c10::profiledCPUMemoryReporter().Delete(pointer);
  }
  if (!detail::free_in_runs(pointer) && ordinary_deleter != nullptr) ordinary_deleter(pointer);
}

// The one deleter. oneDNN frees through it whatever it allocated, even before the installation.
void free_any(void* pointer) {
  RunState* const run = innermost_run;
  if (run == nullptr) {
    if (!Pool::contains(pointer) && ordinary_deleter != nullptr) return ordinary_deleter(pointer);
  } else if (!ever_profiled.load(std::memory_order_relaxed) && run->free_hit(pointer)) {
    return;
  }
  free_without_hit(pointer);
}

// oneDNN's raw allocations need the data and the context to be equal.
c10::DataPtr own(void* pointer) {
  return {pointer, pointer, free_any, c10::Device(c10::DeviceType::CPU)};
}

c10::DataPtr own_and_report(void* pointer, std::size_t size) {
  c10::DataPtr data = own(pointer);
  if (profiling()) [[unlikely]] {
    report_to_profiler(pointer, size);
  }
  return data;
}

// Memory that the pool holds idle must not be the reason that a request fails.
c10::DataPtr allocate_ordinary(std::size_t size) {
  try {
    return ordinary->allocate(size);
  } catch (const std::exception&) {
    Pool::instance().trim();
    return ordinary->allocate(size);
  }
}

[[gnu::noinline]] c10::DataPtr allocate_without_hit(std::size_t size) {
  RunState* const run = detail::current_run();
  // A size this large is a negative number by mistake: LibTorch's allocator has the message.
  if (run == nullptr || size == 0 || size > PTRDIFF_MAX) return allocate_ordinary(size);
  if (void* const pointer = run->allocate(size)) return own_and_report(pointer, size);
  c10::DataPtr data = allocate_ordinary(size);
  if (data.get() != data.get_context() || data.get_deleter() != ordinary_deleter) return data;
  run->served_outside(data.get(), size);
  return own(data.release_context());
}

class Router final : public RunAllocator {
 public:
  Router() : RunAllocator(NotInstalling{}) {
    ordinary = c10::GetCPUAllocator();
    ordinary_deleter = ordinary->raw_deleter();
    // LibTorch ignores a priority below the current one, and does not tell what that is.
    for (int priority = 0; priority <= UINT8_MAX && c10::GetCPUAllocator() != this; ++priority) {
      c10::SetCPUAllocator(this, priority);
    }
    if (c10::GetCPUAllocator() != this) throw Error("LibTorch did not accept memplan's allocator");
  }
};

// Never destroyed: a storage calls its allocator again on resize_, even during exit.
Router& router() {
  static Router& router = *new Router;
  return router;
}

}  // namespace

RunAllocator::RunAllocator() {
  router();
}

c10::DataPtr RunAllocator::allocate(std::size_t size) MEMPLAN_ALLOCATE_CONST {
  RunState* const run = innermost_run;
  if (run == nullptr) return allocate_ordinary(size);
  if (size > 0) {
    if (void* const slice = run->allocate_hit(size)) return own_and_report(slice, size);
  }
  return allocate_without_hit(size);
}

c10::DeleterFnPtr RunAllocator::raw_deleter() const {
  return ordinary_deleter != nullptr ? free_any : nullptr;
}

void RunAllocator::copy_data(void* to, const void* from, std::size_t size) const {
  if (size > 0) std::memcpy(to, from, size);
}

void detail::install_router() {
  router();
}

bool detail::router_is_current() {
  return c10::GetCPUAllocator() == &router();
}

}  // namespace memplan
