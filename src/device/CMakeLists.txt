# xxHash is used as a header alone.
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)

# What the back ends share. The registry, tegula_device, stands on top of them.
tegula_component(device_support INTERNAL PUBLIC tegula_core tegula_lang)
target_include_directories(tegula_device_support SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})

add_subdirectory(cpu)
add_subdirectory(cuda)
add_subdirectory(vulkan)
add_subdirectory(webgpu)
add_subdirectory(registry)
