#pragma once

#include <c10/core/Allocator.h>

#include "memplan/export.h"
#include "memplan/torch_compat.h"

namespace memplan {

/// What memplan's allocators share. Each serves the calling thread's innermost run, and outside a
/// run forwards to the allocator that LibTorch had before. Constructing one installs, for good, a
/// process-wide instance as LibTorch's CPU allocator, so there is no need for SetCPUAllocator.
class MEMPLAN_API RunAllocator : public c10::Allocator {
 public:
  c10::DataPtr allocate(std::size_t size) MEMPLAN_ALLOCATE_CONST final;
  c10::DeleterFnPtr raw_deleter() const final;
  void copy_data(void* to, const void* from, std::size_t size) const MEMPLAN_COPY_DATA_FINAL;
#if MEMPLAN_HAS_COPY_ON_WRITE
  bool is_simple_data_ptr(const c10::DataPtr& data) const final;
#endif

 protected:
  struct NotInstalling {};

  RunAllocator();
  explicit RunAllocator(NotInstalling /*unused*/) {}
};

}  // namespace memplan
