# Finds wgpu-native, which ships no CMake package, and defines Wgpu::Wgpu.
find_path(Wgpu_INCLUDE_DIR wgpu.h PATH_SUFFIXES webgpu)
find_library(Wgpu_LIBRARY wgpu_native)

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(Wgpu REQUIRED_VARS Wgpu_LIBRARY Wgpu_INCLUDE_DIR)

if(Wgpu_FOUND AND NOT TARGET Wgpu::Wgpu)
  add_library(Wgpu::Wgpu SHARED IMPORTED)
  # It has no SONAME, so linking it by path would write that path into our binaries.
  set_target_properties(Wgpu::Wgpu PROPERTIES IMPORTED_LOCATION ${Wgpu_LIBRARY} IMPORTED_NO_SONAME TRUE
                                              INTERFACE_INCLUDE_DIRECTORIES ${Wgpu_INCLUDE_DIR})
endif()
