tegula_component(codegen INTERNAL PUBLIC tegula_lang)
file(GLOB stages CONFIGURE_DEPENDS passes/*.cpp lower/*.cpp cuda/*.cpp)
target_sources(tegula_codegen PRIVATE ${stages})
add_subdirectory(wgsl)
