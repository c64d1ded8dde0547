foreach(example save_demo_model serve)
  add_executable(${example} ${example}.cpp)
  memplan_configure(${example})
  target_compile_options(${example} PRIVATE -O0)  # They only call LibTorch.
endforeach()
target_link_libraries(save_demo_model PRIVATE torch)
target_link_libraries(serve PRIVATE memplan::memplan)
