memplan_add_library(torch_ops
  src/batch_splitter.cpp
  src/detect_runs.cpp
  src/detected_models.cpp
  src/embed.cpp
  src/instrument.cpp
  src/module_path.cpp
  src/registration.cpp
  src/rows.cpp
  src/script_classes.cpp
  src/splitting.cpp)
target_link_libraries(memplan_torch_ops PUBLIC memplan::allocator)
# LibTorch's registries keep pointers into the library.
target_link_options(memplan_torch_ops PRIVATE LINKER:-z,nodelete)

# A program that only loads an embedded model names no symbol of ours, so --as-needed would drop
# the library that registers the operators.
add_library(memplan INTERFACE)
add_library(memplan::memplan ALIAS memplan)
target_link_libraries(memplan INTERFACE
  "-Wl,--push-state,--no-as-needed,$<TARGET_FILE:memplan::torch_ops>,--pop-state"
  memplan::torch_ops)

if(MEMPLAN_BUILD_CLI)
  add_library(memplan_preload MODULE exec/preload.cpp)
  memplan_configure(memplan_preload)
  add_dependencies(memplan_preload memplan_torch_ops)
  target_include_directories(memplan_preload PRIVATE ../allocator/include)
  target_include_directories(memplan_preload SYSTEM PRIVATE
    $<TARGET_PROPERTY:torch,INTERFACE_INCLUDE_DIRECTORIES>)
  target_compile_definitions(memplan_preload PRIVATE
    MEMPLAN_C10_FILE="$<TARGET_FILE:c10>"
    MEMPLAN_DETECT_FILE="$<TARGET_SONAME_FILE_NAME:memplan_torch_ops>")
  # It links no C++ runtime, which would take the place of the one that the program brings.
  target_compile_options(memplan_preload PRIVATE -fno-exceptions)
  target_link_options(memplan_preload PRIVATE LINKER:--as-needed LINKER:--no-undefined)
  target_link_libraries(memplan_preload PRIVATE ${CMAKE_DL_LIBS})
endif()

include(python/package.cmake)
