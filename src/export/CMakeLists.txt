find_package(libdeflate CONFIG REQUIRED)

# Each file that an export copies becomes a string literal that folder.cpp includes.
foreach(name tegula.js tegula.d.ts index.html page.js)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/web/${name})
  file(READ ${PROJECT_SOURCE_DIR}/web/${name} text)
  file(CONFIGURE OUTPUT ${name}.inc CONTENT "R\"web(@text@)web\"" @ONLY)
endforeach()

tegula_component(export PUBLIC tegula_tensor
                 PRIVATE tegula_codegen tegula_wgsl tegula_formats libdeflate::libdeflate_shared)
target_include_directories(tegula_export PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
