# Finds LibTorch, for memplan's own build and for find_package(memplan).
#
# A build for GPUs stops find_package(Torch) on a host without their toolkit (pytorch/pytorch 73427).
# memplan needs only the CPU libraries, so there it declares those by hand.

function(memplan_declare_cpu_libtorch config_folder)
  get_filename_component(root ${config_folder}/../../.. ABSOLUTE)
  foreach(name c10 torch_cpu)
    add_library(${name} SHARED IMPORTED GLOBAL)
    set_target_properties(${name} PROPERTIES IMPORTED_LOCATION ${root}/lib/lib${name}.so)
  endforeach()
  add_library(torch INTERFACE IMPORTED GLOBAL)
  target_link_libraries(torch INTERFACE torch_cpu c10)
  target_include_directories(torch INTERFACE ${root}/include ${root}/include/torch/csrc/api/include)
  # Those libraries find the GPU's own at run time.
  target_link_options(torch INTERFACE LINKER:--allow-shlib-undefined)
  include(${config_folder}/TorchConfigVersion.cmake)
  set(Torch_VERSION ${PACKAGE_VERSION} PARENT_SCOPE)
  set(TORCH_INSTALL_PREFIX ${root} PARENT_SCOPE)
endfunction()

# Sets Torch_VERSION, TORCH_INSTALL_PREFIX, and MEMPLAN_ABI_DEFINITION if LibTorch names its C++ ABI.
macro(memplan_find_libtorch)
  # In find_package's order, where Torch_DIR comes first.
  find_path(MEMPLAN_TORCH_CONFIG_FOLDER TorchConfig.cmake NO_CACHE NO_CMAKE_PATH
    NO_CMAKE_ENVIRONMENT_PATH
    HINTS ${Torch_DIR} ${Torch_ROOT} ${CMAKE_PREFIX_PATH} ENV Torch_DIR ENV CMAKE_PREFIX_PATH
    PATH_SUFFIXES share/cmake/Torch Torch)
  if(NOT DEFINED MEMPLAN_GPU_COMPILER)
    find_program(MEMPLAN_GPU_COMPILER NAMES nvcc hipcc NO_CACHE
      HINTS ${CUDA_TOOLKIT_ROOT_DIR} /usr/local/cuda /opt/rocm ENV CUDA_HOME ENV CUDA_PATH
      PATH_SUFFIXES bin)
  endif()
  set(memplan_gpu_libraries)
  if(MEMPLAN_TORCH_CONFIG_FOLDER)
    get_filename_component(memplan_torch_root ${MEMPLAN_TORCH_CONFIG_FOLDER}/../../.. ABSOLUTE)
    file(GLOB memplan_gpu_libraries ${memplan_torch_root}/lib/libtorch_cuda.so
      ${memplan_torch_root}/lib/libtorch_hip.so ${memplan_torch_root}/lib/libtorch_xpu.so)
    file(STRINGS ${MEMPLAN_TORCH_CONFIG_FOLDER}/TorchConfig.cmake memplan_abi_lines
      REGEX "_GLIBCXX_USE_CXX11_ABI=[01]")
    string(REGEX MATCH "_GLIBCXX_USE_CXX11_ABI=[01]" MEMPLAN_ABI_DEFINITION "${memplan_abi_lines}")
  endif()
  # A project that has the toolkit may use the GPU through what memplan links. A wheel never does.
  if(memplan_gpu_libraries AND NOT TARGET torch
      AND (SKBUILD OR NOT (MEMPLAN_GPU_COMPILER OR CMAKE_CUDA_COMPILER)))
    memplan_declare_cpu_libtorch(${MEMPLAN_TORCH_CONFIG_FOLDER})
  else()
    # GLOBAL, so that a project that embeds memplan can link it without finding LibTorch itself.
    find_package(Torch GLOBAL ${ARGN})
  endif()
endmacro()
