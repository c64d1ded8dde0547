find_package(CLI11 REQUIRED)

# The command links no LibTorch, so planning starts at once and stays small.
add_executable(memplan_cli main.cpp plan.cpp verify.cpp)
memplan_configure(memplan_cli)
set_target_properties(memplan_cli PROPERTIES OUTPUT_NAME memplan)
target_compile_definitions(memplan_cli PRIVATE MEMPLAN_VERSION="${PROJECT_VERSION}")
target_link_libraries(memplan_cli PRIVATE memplan::planner memplan_whole_file CLI11::CLI11)
