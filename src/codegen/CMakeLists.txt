tegula_component(codegen INTERNAL PUBLIC tegula_lang)
add_subdirectory(wgsl)
