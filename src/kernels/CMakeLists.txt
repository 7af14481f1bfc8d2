tegula_component(kernels INTERNAL PUBLIC tegula_core tegula_lang)

file(GLOB schedule_sources CONFIGURE_DEPENDS schedule/*.cpp)
target_sources(tegula_kernels PRIVATE ${schedule_sources})
