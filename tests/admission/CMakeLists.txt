# Optimised, unlike the other tests, since it runs for longer than it compiles.
memplan_add_test(simulation_test SOURCES simulation_test.cpp LIBRARIES memplan_layer_admission)
target_compile_options(simulation_test PRIVATE -O1)

memplan_add_test(admission_test
  SOURCES history_test.cpp limit_test.cpp request_test.cpp service_test.cpp
  LIBRARIES memplan_layer_run)
target_compile_definitions(admission_test PRIVATE MEMPLAN_FIXTURES="${PROJECT_SOURCE_DIR}/tests/fixtures")

# It forks with threads, which sanitizers forbid.
if(NOT MEMPLAN_SANITIZE)
  memplan_add_test(workers_test SOURCES workers_test.cpp LIBRARIES memplan_layer_run)
endif()

add_executable(queue_benchmark EXCLUDE_FROM_ALL ../benchmarks/queue_benchmark.cpp)
memplan_configure(queue_benchmark)
target_link_libraries(queue_benchmark PRIVATE memplan_layer_admission)
