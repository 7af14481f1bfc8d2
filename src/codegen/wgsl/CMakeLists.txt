# Each file of the library becomes a string literal that library.cpp includes.
file(GLOB parts CONFIGURE_DEPENDS library/*.wgsl)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${parts})
foreach(part ${parts})
  file(READ ${part} text)
  get_filename_component(name ${part} NAME)
  file(CONFIGURE OUTPUT ${name}.inc CONTENT "R\"wgsl(@text@)wgsl\"" @ONLY)
endforeach()

tegula_component(wgsl INTERNAL PUBLIC tegula_codegen)
target_include_directories(tegula_wgsl PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
