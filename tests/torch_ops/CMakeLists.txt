memplan_add_test(libtorch_test
  SOURCES ../allocator/model_memory_test.cpp batch_splitter_test.cpp embed_test.cpp request_test.cpp
  LIBRARIES memplan::memplan)
target_include_directories(libtorch_test PRIVATE ${PROJECT_SOURCE_DIR}/examples)
target_compile_definitions(libtorch_test PRIVATE
  MEMPLAN_FIXTURES="${PROJECT_SOURCE_DIR}/tests/fixtures")

if(MEMPLAN_SANITIZE OR NOT MEMPLAN_BUILD_CLI)
  return()
endif()

memplan_add_test(hit_test SOURCES ../allocator/hit_test.cpp LIBRARIES memplan::allocator)

add_executable(guest_load ../guest/load.cpp)
memplan_configure(guest_load)
target_compile_options(guest_load PRIVATE -O1)
target_link_libraries(guest_load PRIVATE memplan::allocator)

find_package(benchmark REQUIRED)
foreach(name gate_benchmark ops_benchmark replay_benchmark service_benchmark soak)
  add_executable(${name} EXCLUDE_FROM_ALL ../benchmarks/${name}.cpp)
  memplan_configure(${name})
  target_include_directories(${name} PRIVATE ..)
  target_link_libraries(${name} PRIVATE memplan::memplan benchmark::benchmark)
endforeach()

# One program that names no symbol of memplan, linked without it and with it.
add_library(unaware_main OBJECT ../consumer/main.cpp)
memplan_configure(unaware_main)
target_compile_options(unaware_main PRIVATE -O0)
target_link_libraries(unaware_main PUBLIC torch)
add_executable(unaware)
target_link_libraries(unaware PRIVATE unaware_main)
add_executable(unaware_linked)
target_link_options(unaware_linked PRIVATE LINKER:--as-needed)
target_link_libraries(unaware_linked PRIVATE unaware_main memplan::memplan)

# Only a toolchain without Python leaves the package out. Where it is built, a suite that cannot be
# imported fails.
if(NOT TARGET memplan_native)
  return()
endif()
find_program(MEMPLAN_PYTHON python3 REQUIRED)
file(GLOB suites CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/tests/python/test_*.py)
foreach(suite IN LISTS suites)
  string(REGEX REPLACE ".*/test_(.*)\\.py" "\\1" name ${suite})
  add_test(NAME python_${name} COMMAND ${MEMPLAN_PYTHON} -m pytest -q -rs -p no:cacheprovider
    --basetemp=${CMAKE_CURRENT_BINARY_DIR}/${name} ${suite})
  set_tests_properties(python_${name} PROPERTIES TIMEOUT 900 COST 100 ENVIRONMENT
    "PYTHONPATH=${PROJECT_BINARY_DIR}/python:${PROJECT_SOURCE_DIR}/tests/python;MEMPLAN_BIN=${CMAKE_RUNTIME_OUTPUT_DIRECTORY};OMP_NUM_THREADS=1")
endforeach()
