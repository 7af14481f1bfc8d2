file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(interpreter STATIC ${sources})
target_include_directories(interpreter PUBLIC ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(interpreter PRIVATE tegula_options tegula_spirv tegula_wgsl PUBLIC tegula_codegen)

if(TEGULA_PYTHON)
  add_subdirectory(python)
endif()
