memplan_add_test(cli_test SOURCES resident_test.cpp statistics_test.cpp LIBRARIES memplan_cli_common)

add_test(NAME plan_and_verify_commands COMMAND bash ${CMAKE_CURRENT_SOURCE_DIR}/plan_test.sh
  $<TARGET_FILE:memplan_cli> ${PROJECT_SOURCE_DIR}/tests/fixtures)
set_tests_properties(plan_and_verify_commands PROPERTIES TIMEOUT 300)
