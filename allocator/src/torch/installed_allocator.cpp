#include "installed_allocator.h"

#include <c10/core/CPUAllocator.h>

#include <array>
#include <cstring>
#include <new>

#include "memplan/error.h"
#include "memplan/hooks.h"
#include "memplan/run_allocator.h"
#include "refusals.h"
#include "run/router.h"

namespace memplan {
namespace {

struct LibTorch {
  using Data = c10::DataPtr;

  // Written once, before the router is installed.
  static inline constinit detail::Pool* shared_pool = nullptr;
  static inline constinit detail::Gate* shared_gate = nullptr;
  static inline constinit c10::Allocator* ordinary = nullptr;
  static inline constinit c10::DeleterFnPtr ordinary_deleter = nullptr;

  static detail::Pool& pool() { return *shared_pool; }
  static detail::Gate& gate() { return *shared_gate; }
  [[noreturn]] static void pass_on(const MemoryLimitError& refusal) {
    detail::rethrow_through_libtorch(refusal);
  }

  // oneDNN's raw allocations need the data and the context to be equal.
  static Data own(void* pointer) {
    return {pointer, pointer, detail::Router<LibTorch>::free, c10::Device(c10::DeviceType::CPU)};
  }

  static Data allocate_ordinary(std::size_t size) { return ordinary->allocate(size); }

  static void* disown(Data& data) {
    const bool is_raw = data.get() == data.get_context() && data.get_deleter() == ordinary_deleter;
    return is_raw ? data.release_context() : nullptr;
  }

  static void free_ordinary(void* pointer) {
    if (ordinary_deleter != nullptr) ordinary_deleter(pointer);
  }

  static bool is_profiling() {
    return c10::memoryProfilingEnabled() || FLAGS_caffe2_report_cpu_memory_usage;
  }
  [[gnu::noinline]] static void report_allocation(void* pointer, std::size_t size) {
    c10::profiledCPUMemoryReporter().New(pointer, size);
  }
  static void report_free(void* pointer) { c10::profiledCPUMemoryReporter().Delete(pointer); }
};

using Router = detail::Router<LibTorch>;

// oneDNN frees its tensors through the raw deleter of whichever allocator is current at the time.
// A program may switch to LibTorch's mobile allocator, whose deleter would pass a block of the pool
// to free(). LibTorch has no hook for that switch, so this class takes the mobile allocator's place
// and forwards to it all but the pool's blocks. That allocator has no state: the object is only a
// pointer to its virtual functions, and exchanging that pointer exchanges the whole object.
class MobileAllocator final : public c10::Allocator {
 public:
  static void install() {
    static_assert(sizeof(MobileAllocator) == sizeof(void*));
    void* const place = c10::GetDefaultMobileCPUAllocator();
    const MobileAllocator replacement;
    std::memcpy(original_bytes_.data(), place, sizeof replacement);
    std::memcpy(place, static_cast<const void*>(&replacement), sizeof replacement);
  }

  c10::DataPtr allocate(std::size_t size) MEMPLAN_ALLOCATE_CONST final {
    return original().allocate(size);
  }
  c10::DeleterFnPtr raw_deleter() const final {
    return [](void* pointer) {
      if (Router::is_own(pointer)) return Router::free(pointer);
      original().raw_deallocate(pointer);
    };
  }
#if MEMPLAN_HAS_COPY_ON_WRITE
  void copy_data(void* to, const void* from, std::size_t size) const final {
    original().copy_data(to, from, size);
  }
  bool is_simple_data_ptr(const c10::DataPtr& data) const final {
    return original().is_simple_data_ptr(data);
  }
#endif

 private:
  static c10::Allocator& original() {
    return *std::launder(reinterpret_cast<c10::Allocator*>(original_bytes_.data()));
  }

  alignas(void*) static inline constinit std::array<std::byte, sizeof(void*)> original_bytes_{};
};

class InstalledAllocator final : public RunAllocator {
 public:
  InstalledAllocator() : RunAllocator(NotInstalling{}) {
    LibTorch::shared_pool = &detail::process_runtime().pool;
    LibTorch::shared_gate = &detail::process_runtime().gate;
    LibTorch::ordinary = c10::GetCPUAllocator();
    LibTorch::ordinary_deleter = LibTorch::ordinary->raw_deleter();
    MobileAllocator::install();
    // LibTorch ignores a priority below the current one, and does not tell what that is.
    for (int priority = 0; priority <= UINT8_MAX && c10::GetCPUAllocator() != this; ++priority) {
      c10::SetCPUAllocator(this, priority);
    }
    if (c10::GetCPUAllocator() != this) throw Error("LibTorch did not accept memplan's allocator");
  }
};

// Never destroyed: a storage calls its allocator again on resize_, even during exit.
InstalledAllocator& installed_allocator() {
  // Under exec, the first such call comes back here, which the static's initialisation must not.
  c10::GetCPUAllocator();
  static InstalledAllocator& allocator = *new InstalledAllocator;
  return allocator;
}

}  // namespace

RunAllocator::RunAllocator() {
  installed_allocator();
}

c10::DataPtr RunAllocator::allocate(std::size_t size) MEMPLAN_ALLOCATE_CONST {
  return Router::allocate(size);
}

c10::DeleterFnPtr RunAllocator::raw_deleter() const {
  return LibTorch::ordinary_deleter != nullptr ? Router::free : nullptr;
}

#if MEMPLAN_HAS_COPY_ON_WRITE
void RunAllocator::copy_data(void* to, const void* from, std::size_t size) const {
  if (size > 0) LibTorch::ordinary->copy_data(to, from, size);
}

bool RunAllocator::is_simple_data_ptr(const c10::DataPtr& data) const {
  return data.get_deleter() == Router::free || LibTorch::ordinary->is_simple_data_ptr(data);
}
#else
void RunAllocator::copy_data(void* to, const void* from, std::size_t size) const {
  if (size > 0) std::memcpy(to, from, size);
}
#endif

// Fresh pages are zeros already, and cost nothing until they are written.
void* detail::allocate_array(std::size_t size, bool is_zeroed) noexcept try {
  c10::DataPtr data = memplan::Router::allocate_outside_runs(size);
  if (data.get() != data.get_context()) return nullptr;
  auto* const start = static_cast<std::byte*>(data.release_context());
  if (!is_zeroed || LibTorch::gate().spill().contains(start)) return start;
  System& system = process_runtime().system;
  const std::uint64_t head = -reinterpret_cast<std::uintptr_t>(start) % system.page_bytes();
  const std::uint64_t middle = round_down(size - head, system.page_bytes());
  const bool stays_lazy =
      !LibTorch::gate().counts_unwritten() && system.discard(start + head, middle);
  std::memset(start, 0, stays_lazy ? head : size);
  std::memset(start + head + middle, 0, size - head - middle);
  return start;
} catch (const std::exception&) {
  return nullptr;
}

void detail::free_array(void* array) noexcept {
  memplan::Router::free(array);
}

void detail::install_allocator() {
  installed_allocator();
}

bool detail::allocator_is_current() {
  return c10::GetCPUAllocator() == &installed_allocator();
}

}  // namespace memplan
