find_package(spdlog REQUIRED)
find_package(nlohmann_json REQUIRED)

# The bookkeeping knows no LibTorch, so it runs under ThreadSanitizer and the fuzzers on its own.
add_library(memplan_core STATIC
  src/core/block_map.cpp
  src/core/fork_safe_mutex.cpp
  src/core/log.cpp
  src/core/matcher.cpp
  src/core/merge_traces.cpp
  src/core/pages.cpp
  src/core/plan_cache.cpp
  src/core/plan_cache_planning.cpp
  src/core/pool.cpp
  src/core/pool_user.cpp
  src/core/recorder.cpp
  src/core/replay.cpp
  src/core/resolve_options.cpp
  src/core/run_state.cpp
  src/core/schedule.cpp
  src/core/shape_class.cpp
  src/core/thread_runs.cpp
  src/core/totals.cpp
  src/core/worker.cpp)
memplan_configure(memplan_core)
target_include_directories(memplan_core PUBLIC src include)
# Header-only and hidden, so spdlog can never clash with the host program's own.
target_compile_definitions(memplan_core PRIVATE FMT_HEADER_ONLY)
target_link_libraries(memplan_core
  PUBLIC memplan::planner Threads::Threads memplan_boost
  PRIVATE spdlog::spdlog_header_only nlohmann_json::nlohmann_json)

if(NOT MEMPLAN_WITH_TORCH)
  return()
endif()

memplan_add_library(allocator
  src/model_memory.cpp
  src/operator_names.cpp
  src/planning_allocator.cpp
  src/request.cpp
  src/router.cpp
  src/run.cpp
  src/tracing_allocator.cpp)
target_link_libraries(memplan_allocator PUBLIC memplan::planner torch PRIVATE memplan_core)
# Tensors keep pointers to the deleter, so the library is never unloaded.
target_link_options(memplan_allocator PRIVATE LINKER:-z,nodelete)
