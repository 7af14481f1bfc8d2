find_package(dlpack CONFIG REQUIRED)

tegula_component(tensor PUBLIC tegula_runtime PRIVATE dlpack::dlpack)
file(GLOB parts CONFIGURE_DEPENDS ops/*.cpp transforms/*.cpp)
target_sources(tegula_tensor PRIVATE ${parts})
