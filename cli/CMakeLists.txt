# The page's files are compiled into the command.
set(page_script)
foreach(file page.css elements.js plots.js arena_view.js arena_drawing.js arena_controls.js
    arena.js plans.js overview.js comparison.js page.js)
  file(READ report/${file} text)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS report/${file})
  if(file STREQUAL page.css)
    set(page_style "${text}")
  else()
    string(APPEND page_script "${text}\n")
  endif()
endforeach()
configure_file(report/page_template.h.in page_template.h @ONLY)

# What the command shares with its worker, the tests and the fuzzers.
set(common_sources compare/statistics.cpp input_spec.cpp resident.cpp)
add_library(memplan_cli_common STATIC ${common_sources})
memplan_configure(memplan_cli_common)
target_include_directories(memplan_cli_common PUBLIC .)
target_link_libraries(memplan_cli_common PUBLIC memplan_buffer_set)

# The command links no LibTorch, so planning starts at once and stays small.
file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}
  *.cpp compare/*.cpp exec/*.cpp report/*.cpp size/*.cpp)
list(REMOVE_ITEM sources ${common_sources})
add_executable(memplan_cli ${sources})
memplan_configure(memplan_cli)
set_target_properties(memplan_cli PROPERTIES OUTPUT_NAME memplan)
target_include_directories(memplan_cli PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_compile_definitions(memplan_cli PRIVATE
  MEMPLAN_VERSION="${PROJECT_VERSION}" MEMPLAN_LIBRARY_DIR="${CMAKE_INSTALL_LIBDIR}"
  MEMPLAN_PACKAGE_DIR="${MEMPLAN_PACKAGE_DIR}")
target_link_libraries(memplan_cli PRIVATE memplan_cli_common memplan_layer_observe CLI11::CLI11)
# Nothing here is hot, and the parser and JSON headers take twice as long to optimise.
target_compile_options(memplan_cli PRIVATE -O1)

if(MEMPLAN_WITH_TORCH)
  add_executable(memplan_worker
    worker/arguments.cpp worker/main.cpp worker/model.cpp worker/server.cpp)
  memplan_configure(memplan_worker)
  set_target_properties(memplan_worker PROPERTIES OUTPUT_NAME memplan-worker)
  target_compile_options(memplan_worker PRIVATE -O1)
  # The libraries that it loads inherit an RPATH, and so find LibTorch. They would not a RUNPATH.
  target_link_options(memplan_worker PRIVATE LINKER:--disable-new-dtags)
  target_link_libraries(memplan_worker
    PRIVATE memplan_cli_common memplan::memplan Threads::Threads ${CMAKE_DL_LIBS})
  add_dependencies(memplan_cli memplan_worker memplan_preload)
endif()
if(TARGET memplan_native)
  add_dependencies(memplan_cli memplan_native)
endif()
