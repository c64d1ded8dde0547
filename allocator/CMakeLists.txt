find_package(spdlog REQUIRED)
find_package(nlohmann_json REQUIRED)

# A layer is one folder of src. It sees its own headers and those of the layer below, through a
# folder that holds nothing else, so an include from above fails to compile.
function(memplan_add_layer name below)
  list(TRANSFORM ARGN PREPEND src/${name}/ OUTPUT_VARIABLE sources)
  add_library(memplan_layer_${name} STATIC ${sources})
  memplan_configure(memplan_layer_${name})
  set(root ${CMAKE_CURRENT_BINARY_DIR}/layers/${name})
  file(MAKE_DIRECTORY ${root})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/src/${name} ${root}/${name} SYMBOLIC)
  target_include_directories(memplan_layer_${name} PUBLIC ${root} include)
  target_link_libraries(memplan_layer_${name} PUBLIC ${below})
endfunction()

# These know no LibTorch, so they run under ThreadSanitizer and the fuzzers on their own.
memplan_add_layer(base memplan::planner
  background_thread.cpp container.cpp fork_safe_mutex.cpp linux_system.cpp log.cpp options.cpp)
memplan_add_layer(pool memplan_layer_base
  block_map.cpp huge_pages.cpp page_moves.cpp pages.cpp pool.cpp pool_returns.cpp sparse_use.cpp
  upkeep.cpp)
memplan_add_layer(limit memplan_layer_pool
  gate.cpp gate_measuring.cpp kernel_cache.cpp limits.cpp python_pause.cpp queue.cpp)
memplan_add_layer(replay memplan_layer_limit
  borrowing.cpp matcher.cpp replay.cpp schedule.cpp)
memplan_add_layer(sizing memplan_layer_replay
  arrangement.cpp calls.cpp common_items.cpp family.cpp family_learning.cpp form.cpp layout.cpp
  request.cpp size_functions.cpp sizing.cpp variables.cpp)
memplan_add_layer(plans memplan_layer_sizing
  escapes.cpp merge_traces.cpp plan_builder.cpp plan_table.cpp shape_class.cpp stand_in.cpp)
memplan_add_layer(health memplan_layer_plans
  account.cpp bulletin.cpp causes.cpp exports.cpp findings.cpp health.cpp kernel_needs.cpp
  metrics.cpp roster.cpp)
memplan_add_layer(run memplan_layer_health
  checkup.cpp demands.cpp lookout.cpp model_state.cpp plan_files.cpp recorder.cpp reservation.cpp
  run_state.cpp runtime.cpp thread_runs.cpp totals.cpp)

# Header-only and hidden, so spdlog can never clash with the host program's own.
target_compile_definitions(memplan_layer_base PRIVATE FMT_HEADER_ONLY)
target_link_libraries(memplan_layer_base
  PUBLIC Threads::Threads memplan_boost ${CMAKE_DL_LIBS}
  PRIVATE spdlog::spdlog_header_only)
target_link_libraries(memplan_layer_health PRIVATE nlohmann_json::nlohmann_json)

if(NOT MEMPLAN_WITH_TORCH)
  return()
endif()

memplan_add_library(allocator
  src/torch/installed_allocator.cpp
  src/torch/model_memory.cpp
  src/torch/operator_names.cpp
  src/torch/operator_results.cpp
  src/torch/planning_allocator.cpp
  src/torch/request.cpp
  src/torch/run.cpp
  src/torch/tracing_allocator.cpp)
target_link_libraries(memplan_allocator PUBLIC memplan::planner torch PRIVATE memplan_layer_run)
# That layer defines public functions that nothing in the library calls.
set_property(TARGET memplan_allocator PROPERTY LINK_LIBRARY_OVERRIDE_memplan_layer_health WHOLE_ARCHIVE)
# Tensors keep pointers to the deleter, so the library is never unloaded.
target_link_options(memplan_allocator PRIVATE LINKER:-z,nodelete)
