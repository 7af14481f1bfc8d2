# Builds the package in <build>/python/tegula. That folder holds all that it needs, so it can be moved.
find_package(Python 3.12 REQUIRED COMPONENTS Interpreter Development.Module Development.SABIModule)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)
find_package(dlpack CONFIG REQUIRED)

set(package ${CMAKE_CURRENT_BINARY_DIR}/tegula)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
# On Python's stable ABI, so that one wheel serves 3.12 and all later versions.
nanobind_add_module(tegula_binding STABLE_ABI NB_STATIC NB_SUPPRESS_WARNINGS NOMINSIZE ${sources})
file(REMOVE ${package}/_core.${Python_SOABI}.so)  # Python would prefer one that was built for its own version.
set_target_properties(tegula_binding PROPERTIES
                      OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package})
tegula_search_path(tegula_binding $ORIGIN/lib)
target_include_directories(tegula_binding PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(tegula_binding PRIVATE TEGULA_VERSION="${PROJECT_VERSION}")
target_link_libraries(tegula_binding PRIVATE tegula_options tegula_tensor tegula_device tegula_llm tegula_formats
                                             tegula_hub tegula_embed tegula_onnx tegula_export dlpack::dlpack)
# Our copy of the C++ library must not meet the one that other modules load.
target_link_options(tegula_binding PRIVATE LINKER:--exclude-libs,ALL)
add_custom_command(TARGET tegula_binding POST_BUILD
                   COMMAND ${CMAKE_COMMAND} -DMODULE=$<TARGET_FILE:tegula_binding> -DFOLDER=${package}/lib
                           -DCMAKE_OBJDUMP=${CMAKE_OBJDUMP} -P ${CMAKE_CURRENT_SOURCE_DIR}/bundle.cmake)

file(GLOB_RECURSE files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/tegula tegula/*.py tegula/py.typed)
foreach(file ${files})
  add_custom_command(OUTPUT ${package}/${file} DEPENDS tegula/${file}
                     COMMAND ${CMAKE_COMMAND} -E copy ${CMAKE_CURRENT_SOURCE_DIR}/tegula/${file} ${package}/${file})
  list(APPEND copies ${package}/${file})
endforeach()

nanobind_add_stub(tegula_stubs MODULE tegula._core RECURSIVE INCLUDE_PRIVATE
                  OUTPUT_PATH ${package} OUTPUT ${package}/_core/__init__.pyi
                  PYTHON_PATH ${CMAKE_CURRENT_BINARY_DIR} DEPENDS tegula_binding ${copies})
add_custom_target(tegula_python ALL)
add_dependencies(tegula_python tegula_stubs)
