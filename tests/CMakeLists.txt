find_package(GTest REQUIRED)
find_package(rapidcheck REQUIRED)
include(GoogleTest)

function(memplan_add_test name)
  cmake_parse_arguments(PARSE_ARGV 1 test "" "" "SOURCES;LIBRARIES")
  add_executable(${name} ${test_SOURCES})
  memplan_configure(${name})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_compile_options(${name} PRIVATE -O0)  # They spend far longer compiling than running.
  target_link_libraries(${name} PRIVATE ${test_LIBRARIES} GTest::gmock_main rapidcheck)
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60
    PROPERTIES TIMEOUT 300 ENVIRONMENT RC_PARAMS=seed=1)
endfunction()

add_subdirectory(planner)
add_subdirectory(allocator)
if(MEMPLAN_WITH_TORCH)
  add_subdirectory(torch_ops)
endif()
if(MEMPLAN_BUILD_FUZZERS)
  add_subdirectory(fuzz)
endif()
