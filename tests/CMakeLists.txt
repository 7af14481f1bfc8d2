find_package(GTest CONFIG REQUIRED)
find_library(SPIRV_TOOLS_LIBRARY SPIRV-Tools-shared REQUIRED)

file(GLOB suites CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(suite ${suites})
  get_filename_component(folder ${suite} DIRECTORY)
  add_subdirectory(${folder})
endforeach()
