set(tests_dir ${CMAKE_CURRENT_SOURCE_DIR}/..)

memplan_add_test(planner_test
  SOURCES csv_test.cpp exact_test.cpp json_test.cpp strategy_test.cpp
  LIBRARIES memplan_buffer_set)
target_compile_definitions(planner_test PRIVATE MEMPLAN_FIXTURES="${tests_dir}/fixtures")

add_executable(planner_benchmark EXCLUDE_FROM_ALL ${tests_dir}/benchmarks/planner_benchmark.cpp)
memplan_configure(planner_benchmark)
target_link_libraries(planner_benchmark PRIVATE memplan_buffer_set CLI11::CLI11)

foreach(target planner_test planner_benchmark)
  target_include_directories(${target} PRIVATE ${tests_dir} ${PROJECT_SOURCE_DIR}/planner/src)
endforeach()
