find_package(dlpack CONFIG REQUIRED)

tegula_component(tensor PUBLIC tegula_runtime PRIVATE dlpack::dlpack)
