# Programs written against each release. They are never edited: a new release adds its own pair.
set(releases 3ed173e)

foreach(release IN LISTS releases)
  memplan_add_test(surface_${release} SOURCES surface_${release}.cpp LIBRARIES memplan::memplan)
  target_compile_definitions(surface_${release} PRIVATE
    MEMPLAN_FIXTURES="${PROJECT_SOURCE_DIR}/tests/fixtures")
endforeach()

if(MEMPLAN_SANITIZE OR NOT MEMPLAN_BUILD_CLI)
  return()
endif()

find_program(MEMPLAN_PYTHON python3)
execute_process(COMMAND ${MEMPLAN_PYTHON} -c "import pytest, torch"
  RESULT_VARIABLE python_is_incomplete OUTPUT_QUIET ERROR_QUIET)
foreach(release IN LISTS releases)
  set(name surface_${release})
  add_test(NAME python_${name} COMMAND ${MEMPLAN_PYTHON} -m pytest -q -rs -p no:cacheprovider
    --basetemp=${CMAKE_CURRENT_BINARY_DIR}/${name} ${CMAKE_CURRENT_SOURCE_DIR}/test_${name}.py)
  set_tests_properties(python_${name} PROPERTIES TIMEOUT 900 COST 100 ENVIRONMENT
    "PYTHONPATH=${PROJECT_BINARY_DIR}/python;MEMPLAN_BIN=${CMAKE_RUNTIME_OUTPUT_DIRECTORY};OMP_NUM_THREADS=1")
  if(python_is_incomplete)
    set_tests_properties(python_${name} PROPERTIES DISABLED ON)  # ctest lists them as not run.
  endif()
endforeach()
