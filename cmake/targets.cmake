# Settings that all of memplan's own targets share. None of them reaches a consumer.

# One translation unit a target, as most of the time goes to reading other libraries' headers.
# It holds for every way to install, so users build what the tests have built. scripts/tidy.py
# checks that each file also compiles by itself.
set(CMAKE_UNITY_BUILD ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${CMAKE_INSTALL_LIBDIR})
find_package(Threads REQUIRED)

# Below the prefix. In a wheel the package is the prefix, and holds bin and lib.
set(MEMPLAN_PACKAGE_DIR ${CMAKE_INSTALL_LIBDIR}/memplan-python/memplan)
if(SKBUILD)
  set(MEMPLAN_PACKAGE_DIR .)
endif()

function(memplan_configure target)
  target_compile_features(${target} PUBLIC cxx_std_20)
  # Installed libraries share one folder, so a target that forgot to name these would fail to build
  # only where they are fetched.
  target_link_libraries(${target} PRIVATE memplan_boost nlohmann_json::nlohmann_json)
  set_target_properties(${target} PROPERTIES
    CXX_EXTENSIONS OFF
    CXX_VISIBILITY_PRESET hidden
    VISIBILITY_INLINES_HIDDEN ON
    POSITION_INDEPENDENT_CODE ON)
  target_compile_options(${target} PRIVATE
    -Wall -Wextra -Wshadow -Wno-missing-field-initializers
    $<$<BOOL:${MEMPLAN_WARNINGS_AS_ERRORS}>:-Werror>)
  if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION MATCHES "^1[12]\\.")
    # A false alarm wherever a small_vector of Boost 1.74 moves.
    target_compile_options(${target} PRIVATE -Wno-stringop-overread)
  endif()
  if(MEMPLAN_SANITIZE)
    target_compile_options(${target} PRIVATE
      -fsanitize=${MEMPLAN_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
    target_link_options(${target} PRIVATE -fsanitize=${MEMPLAN_SANITIZE})
  endif()
endfunction()

# A shared library memplan::NAME whose public headers are in ./include.
function(memplan_add_library name)
  add_library(memplan_${name} SHARED ${ARGN})
  add_library(memplan::${name} ALIAS memplan_${name})
  memplan_configure(memplan_${name})
  set_target_properties(memplan_${name} PROPERTIES
    EXPORT_NAME ${name}
    SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
  target_include_directories(memplan_${name}
    PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
    PRIVATE src)
  target_link_options(memplan_${name} PRIVATE
    LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map)
endfunction()
