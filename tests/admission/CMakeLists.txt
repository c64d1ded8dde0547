memplan_add_test(admission_test
  SOURCES cached_chunks_test.cpp history_test.cpp limit_test.cpp request_test.cpp service_test.cpp
    spill_test.cpp turns_test.cpp
  LIBRARIES memplan_layer_run)
target_compile_definitions(admission_test PRIVATE MEMPLAN_FIXTURES="${PROJECT_SOURCE_DIR}/tests/fixtures")

if(NOT MEMPLAN_SANITIZE)
  # Optimised, unlike the other tests, since it runs for longer than it compiles.
  memplan_add_test(queue_test SOURCES exploration_test.cpp simulation_test.cpp
    LIBRARIES memplan_layer_admission)
  target_compile_options(queue_test PRIVATE -O2)
  # It forks with threads, which sanitizers forbid.
  memplan_add_test(workers_test SOURCES spill_process_test.cpp workers_test.cpp
    LIBRARIES memplan_layer_run)
endif()

add_executable(queue_benchmark EXCLUDE_FROM_ALL ../benchmarks/queue_benchmark.cpp)
memplan_configure(queue_benchmark)
target_link_libraries(queue_benchmark PRIVATE memplan_layer_admission)
