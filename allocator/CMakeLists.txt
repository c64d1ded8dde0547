# A layer is one folder of src. It sees its own headers and those of the layer below, through a
# folder that holds nothing else, so an include from above fails to compile.
function(memplan_add_layer name below)
  file(GLOB sources CONFIGURE_DEPENDS src/${name}/*.cpp)
  add_library(memplan_layer_${name} STATIC ${sources})
  memplan_configure(memplan_layer_${name})
  set(root ${CMAKE_CURRENT_BINARY_DIR}/layers/${name})
  file(MAKE_DIRECTORY ${root})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/src/${name} ${root}/${name} SYMBOLIC)
  target_include_directories(memplan_layer_${name} PUBLIC ${root} include)
  target_link_libraries(memplan_layer_${name} PUBLIC ${below})
endfunction()

# These know no LibTorch, so they run under ThreadSanitizer and the fuzzers on their own.
memplan_add_layer(base memplan::planner)
memplan_add_layer(pool memplan_layer_base)
memplan_add_layer(spill memplan_layer_pool)
memplan_add_layer(room memplan_layer_spill)
memplan_add_layer(estimates memplan_layer_room)
memplan_add_layer(admission memplan_layer_estimates)
memplan_add_layer(replay memplan_layer_admission)
memplan_add_layer(sizing memplan_layer_replay)
memplan_add_layer(plans memplan_layer_sizing)
memplan_add_layer(observe memplan_layer_plans)
memplan_add_layer(run memplan_layer_observe)

# Header-only and hidden, so spdlog can never clash with the host program's own.
target_compile_definitions(memplan_layer_base PRIVATE FMT_HEADER_ONLY)
target_link_libraries(memplan_layer_base
  PUBLIC Threads::Threads ${CMAKE_DL_LIBS}
  PRIVATE spdlog::spdlog_header_only)

if(NOT MEMPLAN_WITH_TORCH)
  return()
endif()

file(GLOB adapter_sources CONFIGURE_DEPENDS src/torch/*.cpp)
memplan_add_library(allocator ${adapter_sources})
target_link_libraries(memplan_allocator PUBLIC memplan::planner torch PRIVATE memplan_layer_run)
# pip's LibTorch exports parts of an older C++ runtime, which do not work with the rest of the
# system's. So a program must find the system's first.
target_link_options(memplan_allocator INTERFACE LINKER:--push-state,--no-as-needed,-lstdc++,--pop-state)
# That layer defines public functions that nothing in the library calls.
set_property(TARGET memplan_allocator PROPERTY LINK_LIBRARY_OVERRIDE_memplan_layer_observe WHOLE_ARCHIVE)
# Tensors keep pointers to the deleter, so the library is never unloaded.
target_link_options(memplan_allocator PRIVATE LINKER:-z,nodelete)
