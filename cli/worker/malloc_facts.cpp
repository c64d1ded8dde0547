#include "worker/malloc_facts.h"

#include <c10/core/CPUAllocator.h>
#include <dlfcn.h>
#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <future>

namespace {

std::uintptr_t address_of(const void* pointer) {
  return reinterpret_cast<std::uintptr_t>(pointer);
}

// Untuned, glibc unmaps a block this large at once. Two are more than one heap of a thread holds.
bool keeps_large_blocks() {
  constexpr std::size_t large = 40 << 20;
  const auto page = static_cast<std::uintptr_t>(sysconf(_SC_PAGESIZE));
  std::array<void*, 2> blocks = {std::malloc(large), std::malloc(large)};
  if (blocks[1] == nullptr) return false;
  const std::uintptr_t written = (address_of(blocks[1]) + large / 2) / page * page;
  *reinterpret_cast<volatile char*>(written) = 1;
  for (void* const block : blocks) std::free(block);
  unsigned char state = 0;
  const bool is_kept =
      mincore(reinterpret_cast<void*>(written), 1, &state) == 0 && (state & 1) != 0;
  malloc_trim(0);
  return is_kept;
}

}  // namespace

const char* memplan_malloc_library() {
  Dl_info info{};
  dladdr(dlsym(RTLD_DEFAULT, "posix_memalign"), &info);  // What LibTorch's allocator calls.
  return info.dli_fname != nullptr ? info.dli_fname : "";
}

bool memplan_malloc_never_purges() {
  using Mallctl = int (*)(const char*, void*, std::size_t*, void*, std::size_t);
  if (const auto mallctl = reinterpret_cast<Mallctl>(dlsym(RTLD_DEFAULT, "mallctl"))) {
    ssize_t decay = 0;
    std::size_t size = sizeof decay;
    return mallctl("opt.dirty_decay_ms", &decay, &size, nullptr, 0) == 0 && decay == -1;
  }
  return std::async(std::launch::async, keeps_large_blocks).get();
}

// Tensors and blocks that are made in turn lie side by side only if one allocator serves both.
bool memplan_malloc_serves_tensors() {
  constexpr std::size_t size = 256;
  constexpr std::uintptr_t near = 32 << 10;
  constexpr std::uintptr_t max_alignment = 4096;
  std::array<c10::DataPtr, 64> tensors;
  std::array<void*, 64> blocks{};
  std::uintptr_t bits = max_alignment;
  for (std::size_t index = 0; index < tensors.size(); ++index) {
    tensors[index] = c10::GetCPUAllocator()->allocate(size);
    bits |= address_of(tensors[index].get());
    if (posix_memalign(&blocks[index], bits & -bits, size) != 0) blocks[index] = nullptr;
  }
  const auto has_a_block_near = [&](const c10::DataPtr& tensor) {
    return std::ranges::any_of(blocks, [&](const void* block) {
      return address_of(block) - address_of(tensor.get()) + near < 2 * near;
    });
  };
  const bool are_mixed = 2 * std::ranges::count_if(tensors, has_a_block_near) > std::ssize(tensors);
  for (void* const block : blocks) std::free(block);
  return are_mixed;
}
