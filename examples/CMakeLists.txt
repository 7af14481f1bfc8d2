foreach(example kernel atomics chat web classifier)
  add_executable(example_${example} ${example}.cpp)
  target_link_libraries(example_${example} PRIVATE tegula_options Tegula::tegula)
endforeach()
