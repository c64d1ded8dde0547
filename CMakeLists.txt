cmake_minimum_required(VERSION 3.25)
project(memplan VERSION 0.1.0 LANGUAGES C CXX
  DESCRIPTION "A planning CPU allocator for LibTorch inference")

option(MEMPLAN_WITH_TORCH "Build the parts that need LibTorch" ON)
option(MEMPLAN_BUILD_CLI "Build the memplan command" ${PROJECT_IS_TOP_LEVEL})
option(MEMPLAN_BUILD_TESTS "Build the tests, examples and benchmarks" OFF)
option(MEMPLAN_BUILD_FUZZERS "With the tests, build the libFuzzer targets (needs clang)" OFF)
option(MEMPLAN_WARNINGS_AS_ERRORS "Fail on compiler warnings" OFF)
set(MEMPLAN_SANITIZE "" CACHE STRING "The value of -fsanitize, such as address,undefined")

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

include(GNUInstallDirs)
include(cmake/targets.cmake)

# Only Boost's headers are used, and some packages of them hold no CMake files.
find_path(MEMPLAN_BOOST_INCLUDE_DIR boost/version.hpp REQUIRED)
add_library(memplan_boost INTERFACE)
target_include_directories(memplan_boost SYSTEM INTERFACE ${MEMPLAN_BOOST_INCLUDE_DIR})
if(MEMPLAN_WITH_TORCH)
  # GLOBAL, so that a project that embeds memplan can link it without finding LibTorch itself.
  find_package(Torch REQUIRED GLOBAL)
endif()

add_subdirectory(planner)
add_subdirectory(allocator)
if(MEMPLAN_WITH_TORCH)
  add_subdirectory(torch_ops)
endif()
if(MEMPLAN_BUILD_CLI)
  add_subdirectory(cli)
endif()
if(MEMPLAN_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
