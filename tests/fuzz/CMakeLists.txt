if(NOT CMAKE_CXX_COMPILER_ID MATCHES "Clang")
  message(FATAL_ERROR "MEMPLAN_BUILD_FUZZERS needs clang, for libFuzzer")
endif()

function(memplan_add_fuzzer name)
  cmake_parse_arguments(PARSE_ARGV 1 fuzzer "" "" "SOURCES;LIBRARIES")
  add_executable(${name} ${fuzzer_SOURCES})
  memplan_configure(${name})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_compile_options(${name} PRIVATE -fsanitize=fuzzer)
  target_link_options(${name} PRIVATE -fsanitize=fuzzer)
  target_link_libraries(${name} PRIVATE ${fuzzer_LIBRARIES})
endfunction()

# The code under test must report its coverage too.
foreach(library memplan_json memplan_buffer_set memplan_planner memplan_layer_base
    memplan_layer_pool memplan_layer_admission memplan_layer_replay memplan_layer_sizing
    memplan_layer_plans memplan_layer_observe memplan_layer_run)
  target_compile_options(${library} PRIVATE -fsanitize=fuzzer-no-link)
endforeach()
# Unoptimised, its search for a size's form would take all of the fuzzer's time.
target_compile_options(memplan_layer_sizing PRIVATE -O2)

memplan_add_fuzzer(csv_fuzzer SOURCES csv_fuzzer.cpp LIBRARIES memplan_buffer_set)
memplan_add_fuzzer(json_fuzzer SOURCES json_fuzzer.cpp LIBRARIES memplan_buffer_set)
foreach(target csv_fuzzer json_fuzzer)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/planner/src)
endforeach()
memplan_add_fuzzer(replay_fuzzer SOURCES replay_fuzzer.cpp LIBRARIES memplan_layer_replay)
memplan_add_fuzzer(router_fuzzer SOURCES router_fuzzer.cpp LIBRARIES memplan_layer_run)
memplan_add_fuzzer(sizing_fuzzer SOURCES sizing_fuzzer.cpp LIBRARIES memplan_layer_run)
memplan_add_fuzzer(input_spec_fuzzer
  SOURCES input_spec_fuzzer.cpp ${PROJECT_SOURCE_DIR}/cli/input_spec.cpp
  LIBRARIES memplan::planner)
target_include_directories(input_spec_fuzzer PRIVATE ${PROJECT_SOURCE_DIR}/cli)
