find_package(nlohmann_json REQUIRED)

# Shared with the command and the pass, but no part of the public surface.
add_library(memplan_whole_file STATIC src/whole_file.cpp)
memplan_configure(memplan_whole_file)
target_include_directories(memplan_whole_file PUBLIC src include)

memplan_add_library(planner
  src/files.cpp
  src/json_reader.cpp
  src/plan.cpp
  src/trace.cpp)
target_link_libraries(memplan_planner PRIVATE memplan_whole_file nlohmann_json::nlohmann_json)
