tegula_component(llm PUBLIC tegula_tensor tegula_text PRIVATE tegula_formats)
file(GLOB parts CONFIGURE_DEPENDS layers/*.cpp models/*.cpp engine/*.cpp)
target_sources(tegula_llm PRIVATE ${parts})
