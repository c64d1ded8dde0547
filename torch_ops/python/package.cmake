# The Python package, importable from the build tree with PYTHONPATH=BUILD/python.

find_library(torch_python torch_python PATHS ${TORCH_INSTALL_PREFIX}/lib NO_DEFAULT_PATH NO_CACHE)
if(SKBUILD AND NOT torch_python)
  message(FATAL_ERROR "memplan: ${TORCH_INSTALL_PREFIX}/lib has no libtorch_python")
elseif(NOT Python_FOUND OR NOT torch_python)
  message(STATUS "memplan: without Python's headers and a LibTorch for Python, its package is not built")
  return()
endif()

# It lies as it will once it is installed, so the command finds it in the same way.
set(package ${PROJECT_BINARY_DIR}/${CMAKE_INSTALL_LIBDIR}/memplan-python/memplan)
file(MAKE_DIRECTORY ${package})
if(NOT IS_SYMLINK ${PROJECT_BINARY_DIR}/python)
  file(REMOVE_RECURSE ${PROJECT_BINARY_DIR}/python)
  file(CREATE_LINK ${CMAKE_INSTALL_LIBDIR}/memplan-python ${PROJECT_BINARY_DIR}/python SYMBOLIC)
endif()
file(GLOB_RECURSE python_files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_LIST_DIR}/memplan
  ${CMAKE_CURRENT_LIST_DIR}/memplan/*.py ${CMAKE_CURRENT_LIST_DIR}/memplan/py.typed)
foreach(file IN LISTS python_files)
  configure_file(${CMAKE_CURRENT_LIST_DIR}/memplan/${file} ${package}/${file} COPYONLY)
endforeach()
file(RELATIVE_PATH command /prefix/${MEMPLAN_PACKAGE_DIR} /prefix/bin/memplan)
file(RELATIVE_PATH libraries /prefix/${MEMPLAN_PACKAGE_DIR} /prefix/${CMAKE_INSTALL_LIBDIR})
file(GENERATE OUTPUT ${package}/_build.py CONTENT
"VERSION = \"${PROJECT_VERSION}\"
TORCH_VERSION = \"${Torch_VERSION}\"
COMMAND = \"${command}\"
LIBRARY_FOLDER = \"${libraries}\"
")

file(GLOB native_sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/native/*.cpp)
Python_add_library(memplan_native MODULE WITH_SOABI ${native_sources})
memplan_configure(memplan_native)
set_target_properties(memplan_native PROPERTIES
  OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${package} INSTALL_RPATH "$ORIGIN/${libraries}")
target_link_libraries(memplan_native PRIVATE memplan::memplan memplan_pybind11 ${torch_python})

# One Python field for each entry of a list in the C++ headers. The rest of the arguments are pairs
# of a C++ type and its Python annotation.
function(memplan_python_fields result header)
  set(path ${PROJECT_SOURCE_DIR}/allocator/include/memplan/${header})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
  file(STRINGS ${path} entries REGEX "^MEMPLAN_")
  foreach(entry IN LISTS entries)
    string(REGEX MATCH "\\(([^,]+), ([a-z_]+)" _ "${entry}")
    list(FIND ARGN ${CMAKE_MATCH_1} index)
    if(index EQUAL -1)
      message(FATAL_ERROR "${header}: ${CMAKE_MATCH_1} has no Python type")
    endif()
    math(EXPR index "${index} + 1")
    list(GET ARGN ${index} annotation)
    string(APPEND fields "    ${CMAKE_MATCH_2}: ${annotation}\n")
  endforeach()
  set(${result} "${fields}" PARENT_SCOPE)
endfunction()

memplan_python_fields(option_fields option_list.h
  bool bool  double float  std::string str  std::uint64_t "int | str"
  Setting "int | float | str | None")
memplan_python_fields(stat_fields stat_list.h
  std::uint64_t "int = 0"  double "float = 0.0"
  CountsByName "dict[str, int] = field(default_factory=dict)")
configure_file(${CMAKE_CURRENT_LIST_DIR}/declared.py.in ${package}/_declared.py @ONLY)
