# What `cmake --install`, CPack and the Python wheel hold.

set(libraries memplan_planner)
set(header_folders planner/include/)
if(MEMPLAN_WITH_TORCH)
  list(APPEND libraries memplan_allocator memplan_torch_ops)
  list(APPEND header_folders allocator/include/ torch_ops/include/)
endif()

set(programs)
foreach(target memplan_cli memplan_worker memplan_preload)
  if(TARGET ${target})
    list(APPEND programs ${target})
  endif()
endforeach()
# memplan's own files are found relative to each other, and LibTorch where it was at build time.
set(search_path "$ORIGIN/../${CMAKE_INSTALL_LIBDIR}")
if(SKBUILD)
  # Or else beside the package, as pip lays it out, or in conda's lib.
  list(APPEND search_path "$ORIGIN/../../torch/lib" "$ORIGIN/../../../..")
endif()
set_target_properties(${libraries} ${programs} PROPERTIES
  INSTALL_RPATH "${search_path}" INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS ${programs} LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})

if(TARGET memplan_native)
  install(TARGETS memplan_native LIBRARY DESTINATION ${MEMPLAN_PACKAGE_DIR})
  install(DIRECTORY ${PROJECT_BINARY_DIR}/python/memplan/ DESTINATION ${MEMPLAN_PACKAGE_DIR}
    FILES_MATCHING PATTERN "*.py" PATTERN py.typed PATTERN __pycache__ EXCLUDE)
endif()
if(SKBUILD)
  install(TARGETS ${libraries} LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR} NAMELINK_SKIP)
  install(PROGRAMS torch_ops/python/command.py DESTINATION ${SKBUILD_SCRIPTS_DIR} RENAME memplan)
  return()
endif()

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
  ${PROJECT_BINARY_DIR}/memplan-config-version.cmake cmake/libtorch.cmake
  DESTINATION ${package_folder})

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ)
  include(CPack)
endif()
