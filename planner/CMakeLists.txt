# Shared with the command and the pass, but no part of the public surface.
add_library(memplan_whole_file STATIC internal/whole_file/whole_file.cpp)
memplan_configure(memplan_whole_file)
target_include_directories(memplan_whole_file PUBLIC internal/whole_file include)

add_library(memplan_json OBJECT
  src/formats/json_document.cpp
  src/formats/json_envelope.cpp
  src/formats/json_limits.cpp
  src/formats/requests_json.cpp
  src/formats/trace_json.cpp)
memplan_configure(memplan_json)
target_include_directories(memplan_json PRIVATE src)
target_link_libraries(memplan_json PRIVATE memplan_whole_file)

memplan_add_library(planner
  src/files.cpp
  src/plan.cpp
  src/registry.cpp
  src/search/branching.cpp
  src/search/pairwise_search.cpp
  src/search/skyline.cpp
  src/search/skyline_search.cpp
  src/search/windows.cpp
  src/strategies/exact.cpp
  src/strategies/greedy.cpp
  src/strategies/linear_scan.cpp
  src/strategies/naive.cpp
  src/strategies/occupancy.cpp
  src/strategies/reorder.cpp
  src/strategies/storage_groups.cpp
  src/suite.cpp
  src/timeline.cpp
  src/trace.cpp
  src/verify.cpp
  $<TARGET_OBJECTS:memplan_json>)
target_compile_definitions(memplan_planner INTERFACE ${MEMPLAN_ABI_DEFINITION})
target_link_libraries(memplan_planner PRIVATE memplan_whole_file)

# Traces, plans and CSV files as one kind of thing, for the command. Not public either.
add_library(memplan_buffer_set STATIC
  src/formats/buffer_set.cpp
  src/formats/buffers_json.cpp
  src/formats/csv_cells.cpp
  src/formats/csv_reader.cpp
  src/formats/csv_writer.cpp
  src/formats/origins.cpp
  $<TARGET_OBJECTS:memplan_json>)
memplan_configure(memplan_buffer_set)
target_include_directories(memplan_buffer_set PUBLIC internal/buffer_set PRIVATE src)
target_link_libraries(memplan_buffer_set
  PUBLIC memplan_whole_file memplan::planner)
