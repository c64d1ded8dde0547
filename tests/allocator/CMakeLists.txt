memplan_add_test(core_test
  SOURCES container_test.cpp limit_test.cpp model_state_test.cpp options_test.cpp pool_test.cpp
    replay_test.cpp run_test.cpp sizing_test.cpp ../stress/pool_property_test.cpp
    ../stress/queue_simulation_test.cpp ../stress/stress_test.cpp
  LIBRARIES memplan_layer_run)

# These replace the heap, limit the address space or fork with threads, which sanitizers forbid.
if(NOT MEMPLAN_SANITIZE)
  memplan_add_test(fault_test SOURCES fault_test.cpp LIBRARIES memplan_layer_run)
endif()
