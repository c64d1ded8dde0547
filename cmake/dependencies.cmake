# The libraries that memplan builds with, besides LibTorch. Only their headers are used. An installed
# copy is taken where there is one, and otherwise a pinned release is fetched.

include(FetchContent)

# Defines `target` from the headers in a folder of a release, unless an installed copy has defined
# it. The release is named memplan_NAME, so that a project which embeds memplan can fetch its own.
function(memplan_fetch_headers name target url sha256 folder)
  if(TARGET ${target})
    return()
  endif()
  # No such subfolder exists, so the library's own build, tests and install rules stay out.
  FetchContent_Declare(memplan_${name} URL ${url} URL_HASH SHA256=${sha256}
    SOURCE_SUBDIR headers_only)
  FetchContent_MakeAvailable(memplan_${name})
  add_library(${target} INTERFACE IMPORTED)
  target_include_directories(${target} INTERFACE ${memplan_${name}_SOURCE_DIR}/${folder})
endfunction()

# For a library whose packages often hold no CMake files. The arguments are find_path's.
function(memplan_find_headers target variable)
  find_path(${variable} ${ARGN})
  if(${variable})
    add_library(${target} INTERFACE IMPORTED)
    target_include_directories(${target} INTERFACE ${${variable}})
  endif()
endfunction()

block(SCOPE_FOR VARIABLES)
  # A compiler that brings its own C library, as conda's does, must not see the system's headers.
  # Under a root path, these prefixes lie within that root.
  if(NOT /usr/include IN_LIST CMAKE_CXX_IMPLICIT_INCLUDE_DIRECTORIES AND NOT CMAKE_FIND_ROOT_PATH)
    list(APPEND CMAKE_SYSTEM_IGNORE_PREFIX_PATH / /usr)
  endif()

  find_package(spdlog QUIET)
  memplan_fetch_headers(spdlog spdlog::spdlog_header_only
    https://github.com/gabime/spdlog/archive/v1.17.0.tar.gz
    d8862955c6d74e5846b3f580b1605d2428b11d97a410d86e2fb13e857cd3a744
    include)

  find_package(nlohmann_json QUIET)
  memplan_fetch_headers(json nlohmann_json::nlohmann_json
    https://github.com/nlohmann/json/archive/v3.12.0.tar.gz
    4b92eb0c06d10683f7447ce9406cb97cd4b453be18d7279320f7b2f025c10187
    include)

  if(MEMPLAN_BUILD_CLI OR MEMPLAN_BUILD_TESTS)
    find_package(CLI11 QUIET)
    memplan_fetch_headers(cli11 CLI11::CLI11
      https://github.com/CLIUtils/CLI11/archive/v2.7.2.tar.gz
      46eef3101da70852ec7af026e09d485ccee81813331c8c6052d39344443b83da
      include)
  endif()

  memplan_find_headers(memplan_boost MEMPLAN_BOOST_INCLUDE_DIR boost/version.hpp)
  memplan_fetch_headers(boost memplan_boost
    https://github.com/boostorg/boost/releases/download/boost-1.91.0-1/boost-1.91.0-1-b2-nodocs.tar.xz
    7334bb672b9c7aa135da88bcc3111a64a198be9a7d44eb5151d9248e7cfd43ef
    .)

  if(MEMPLAN_WITH_TORCH AND Python_FOUND)
    # A torch from pip brings its own pybind11, and only one copy may be seen.
    get_target_property(torch_includes torch INTERFACE_INCLUDE_DIRECTORIES)
    find_path(MEMPLAN_PYBIND11_INCLUDE_DIR pybind11/pybind11.h
      PATHS ${torch_includes} NO_DEFAULT_PATH)
    memplan_find_headers(memplan_pybind11 MEMPLAN_PYBIND11_INCLUDE_DIR pybind11/pybind11.h)
    memplan_fetch_headers(pybind11 memplan_pybind11
      https://github.com/pybind/pybind11/archive/v3.0.4.tar.gz
      74b6a2c2b4573a400cafb6ecbf60c98df300cd3d0041296b913d02b2cbbb2676
      include)
  endif()
endblock()
