file(GLOB core_tests CONFIGURE_DEPENDS *_test.cpp ../stress/*_test.cpp)
list(FILTER core_tests EXCLUDE REGEX "/(fault|hit|model_memory)_test.cpp$")
memplan_add_test(core_test SOURCES ${core_tests} LIBRARIES memplan_layer_run)

# These replace the heap, limit the address space or fork with threads, which sanitizers forbid.
if(NOT MEMPLAN_SANITIZE)
  memplan_add_test(fault_test SOURCES fault_test.cpp LIBRARIES memplan_layer_run)
endif()
