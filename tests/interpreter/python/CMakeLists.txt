# A second Python package, in <build>/interpreted, whose CUDA devices are interpreters. It has the objects of the first,
# and those of cuda.cpp keep the linker from taking the real back end.
set(folder ${PROJECT_BINARY_DIR}/interpreted)
add_library(interpreted_python MODULE cuda.cpp $<TARGET_OBJECTS:tegula_binding>)
set_target_properties(interpreted_python PROPERTIES PREFIX "" OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${folder}/tegula)
target_link_libraries(interpreted_python PRIVATE tegula_options interpreter nanobind-static-abi3 tegula tegula_device)
target_link_options(interpreted_python PRIVATE LINKER:--exclude-libs,ALL)

set(source ${PROJECT_SOURCE_DIR}/python)
file(GLOB_RECURSE files CONFIGURE_DEPENDS RELATIVE ${source} ${source}/tegula/*.py)
foreach(file ${files})
  cmake_path(GET file PARENT_PATH parent)
  file(MAKE_DIRECTORY ${folder}/${parent})
  file(CREATE_LINK ${source}/${file} ${folder}/${file} SYMBOLIC)
endforeach()
