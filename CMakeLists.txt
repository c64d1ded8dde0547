cmake_minimum_required(VERSION 3.25)
project(memplan VERSION 0.1.0 LANGUAGES C CXX
  DESCRIPTION "A planning CPU allocator for LibTorch inference")

option(MEMPLAN_WITH_TORCH "Build the parts that need LibTorch" ON)
option(MEMPLAN_BUILD_CLI "Build the memplan command" ${PROJECT_IS_TOP_LEVEL})
option(MEMPLAN_INSTALL "Add install rules" ${PROJECT_IS_TOP_LEVEL})
option(MEMPLAN_BUILD_TESTS "Build the tests, examples and benchmarks" OFF)
option(MEMPLAN_BUILD_FUZZERS "With the tests, build the libFuzzer targets (needs clang)" OFF)
option(MEMPLAN_WARNINGS_AS_ERRORS "Fail on compiler warnings" OFF)
set(MEMPLAN_SANITIZE "" CACHE STRING "The value of -fsanitize, such as address,undefined")

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

if(SKBUILD)
  set(CMAKE_INSTALL_LIBDIR lib)
endif()
include(GNUInstallDirs)
include(cmake/targets.cmake)

if(SKBUILD)
  find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
  # pip hides the installed torch from a build through the environment, which -E ignores.
  foreach(flag -B -E)
    execute_process(
      COMMAND ${Python_EXECUTABLE} ${flag} -c "import torch; print(torch.utils.cmake_prefix_path)"
      OUTPUT_VARIABLE torch_prefix OUTPUT_STRIP_TRAILING_WHITESPACE
      ERROR_VARIABLE import_error RESULT_VARIABLE import_failed)
    if(NOT import_failed)
      break()
    endif()
  endforeach()
  if(import_failed)
    message(FATAL_ERROR "memplan builds against the torch that will run it. Install torch first. "
      "An installer other than pip also needs scikit-build-core, and --no-build-isolation.\n"
      "${import_error}")
  endif()
  list(PREPEND CMAKE_PREFIX_PATH ${torch_prefix})
elseif(MEMPLAN_WITH_TORCH)
  find_package(Python 3.10 COMPONENTS Interpreter Development.Module)
endif()
if(MEMPLAN_WITH_TORCH)
  include(cmake/libtorch.cmake)
  memplan_find_libtorch(REQUIRED)
  # Also for the parts that know no LibTorch, as they share std::string with those that do.
  add_compile_definitions(${MEMPLAN_ABI_DEFINITION})
endif()
include(cmake/dependencies.cmake)

add_subdirectory(planner)
add_subdirectory(allocator)
if(MEMPLAN_WITH_TORCH)
  add_subdirectory(torch_ops)
endif()
if(MEMPLAN_BUILD_CLI)
  add_subdirectory(cli)
endif()
if(MEMPLAN_INSTALL)
  include(cmake/install.cmake)
endif()
if(MEMPLAN_BUILD_TESTS AND MEMPLAN_WITH_TORCH)
  add_subdirectory(examples)
endif()
if(MEMPLAN_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
