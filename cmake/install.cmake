# What `cmake --install`, CPack and the Python wheel hold.

set(libraries memplan_planner)
set(header_folders planner/include/)
if(MEMPLAN_WITH_TORCH)
  list(APPEND libraries memplan_allocator memplan_torch_ops)
  list(APPEND header_folders allocator/include/ torch_ops/include/)
endif()

if(SKBUILD)
  # Importing torch has already loaded LibTorch.
  set_target_properties(${libraries} PROPERTIES INSTALL_RPATH "$ORIGIN")
  install(TARGETS ${libraries} LIBRARY DESTINATION memplan/lib NAMELINK_SKIP)
  install(FILES ${PROJECT_BINARY_DIR}/python/memplan/_build.py
    ${PROJECT_BINARY_DIR}/python/memplan/_declared.py DESTINATION memplan)
  return()
endif()

set(programs)
foreach(target memplan_cli memplan_worker memplan_preload memplan_detect_runs)
  if(TARGET ${target})
    list(APPEND programs ${target})
  endif()
endforeach()
# memplan's own files are found relative to each other, and LibTorch where it was at build time.
set_target_properties(${libraries} ${programs} PROPERTIES
  INSTALL_RPATH "$ORIGIN/../${CMAKE_INSTALL_LIBDIR}"
  INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS ${programs} LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})

if(MEMPLAN_WITH_TORCH)
  list(APPEND libraries memplan)
endif()
install(TARGETS ${libraries} EXPORT memplan_targets INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY ${header_folders} DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})

include(CMakePackageConfigHelpers)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/memplan)
install(EXPORT memplan_targets NAMESPACE memplan:: FILE memplan-targets.cmake
  DESTINATION ${package_folder})
configure_file(cmake/memplan-config.cmake.in memplan-config.cmake @ONLY)
write_basic_package_version_file(memplan-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/memplan-config.cmake
  ${PROJECT_BINARY_DIR}/memplan-config-version.cmake DESTINATION ${package_folder})

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  include(CPack)
endif()
