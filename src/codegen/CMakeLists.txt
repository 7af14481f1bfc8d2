tegula_component(codegen PUBLIC tegula_lang)
add_subdirectory(wgsl)
