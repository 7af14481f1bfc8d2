# Only headers are needed: the loader is opened at run time, and the allocator is compiled here.
find_path(VULKAN_INCLUDE_DIR vulkan/vulkan.h REQUIRED)
find_path(VMA_INCLUDE_DIR vk_mem_alloc.h REQUIRED PATH_SUFFIXES vma)

tegula_component(vulkan INTERNAL PUBLIC tegula_device_support PRIVATE tegula_spirv)
target_include_directories(tegula_vulkan SYSTEM PRIVATE ${VULKAN_INCLUDE_DIR} ${VMA_INCLUDE_DIR})
