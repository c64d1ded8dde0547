#pragma once

// Every difference between LibTorch versions that memplan depends on.

#include <torch/csrc/api/include/torch/version.h>

#define MEMPLAN_TORCH_AT_LEAST(major, minor) \
  (TORCH_VERSION_MAJOR * 100 + TORCH_VERSION_MINOR >= (major) * 100 + (minor))

// 2.3 made Allocator::allocate non-const, and added copy_data for copy-on-write.
#if MEMPLAN_TORCH_AT_LEAST(2, 3)
#define MEMPLAN_ALLOCATE_CONST
#define MEMPLAN_COPY_DATA_FINAL final
#define MEMPLAN_HAS_COPY_ON_WRITE 1
#else
#define MEMPLAN_ALLOCATE_CONST const
#define MEMPLAN_COPY_DATA_FINAL
#define MEMPLAN_HAS_COPY_ON_WRITE 0
#endif

// c10::Warning, and c10::WarningUtils. Before them, ATen had no fallback that needs a handler.
#define MEMPLAN_HAS_WARNING_OBJECTS MEMPLAN_TORCH_AT_LEAST(2, 0)

// AOTInductor's .pt2 packages.
#define MEMPLAN_HAS_AOTI_PACKAGES MEMPLAN_TORCH_AT_LEAST(2, 8)

// aoti_torch_abi_version(), which tells the version of a LibTorch that is already loaded.
#define MEMPLAN_HAS_VERSION_SYMBOL MEMPLAN_TORCH_AT_LEAST(2, 9)

// PythonTorchFunctionTLS::set_disabled_state.
#define MEMPLAN_HAS_TORCH_FUNCTION_STATES MEMPLAN_TORCH_AT_LEAST(2, 0)

// The type of the totals in MemoryReportingInfoBase::reportMemoryUsage.
#if MEMPLAN_TORCH_AT_LEAST(2, 0)
#define MEMPLAN_PROFILER_TOTAL std::size_t
#else
#define MEMPLAN_PROFILER_TOTAL std::int64_t
#endif

// Some builds leave Static Runtime's headers out.
#if __has_include(<torch/csrc/jit/runtime/static/impl.h>)
#define MEMPLAN_HAS_STATIC_RUNTIME 1
#else
#define MEMPLAN_HAS_STATIC_RUNTIME 0
#endif
