find_package(nlohmann_json REQUIRED)

# Shared with the command and the pass, but no part of the public surface.
add_library(memplan_whole_file STATIC src/whole_file.cpp)
memplan_configure(memplan_whole_file)
target_include_directories(memplan_whole_file PUBLIC src include)

add_library(memplan_json OBJECT
  src/formats/json_document.cpp
  src/formats/json_envelope.cpp
  src/formats/json_value.cpp
  src/formats/trace_json.cpp)
memplan_configure(memplan_json)
target_link_libraries(memplan_json PRIVATE memplan_whole_file nlohmann_json::nlohmann_json)

memplan_add_library(planner
  src/files.cpp
  src/plan.cpp
  src/registry.cpp
  src/strategies/greedy.cpp
  src/strategies/linear_scan.cpp
  src/strategies/naive.cpp
  src/strategies/occupancy.cpp
  src/strategies/storage_groups.cpp
  src/suite.cpp
  src/timeline.cpp
  src/trace.cpp
  src/verify.cpp
  $<TARGET_OBJECTS:memplan_json>)
target_link_libraries(memplan_planner PRIVATE memplan_whole_file)
