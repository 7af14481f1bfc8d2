# Only the headers are needed.
find_path(SPIRV_INCLUDE_DIR spirv/unified1/spirv.hpp11 REQUIRED)

tegula_component(spirv INTERNAL PUBLIC tegula_codegen)
target_include_directories(tegula_spirv SYSTEM PRIVATE ${SPIRV_INCLUDE_DIR})
