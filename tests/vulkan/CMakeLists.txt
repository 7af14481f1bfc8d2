tegula_test(vulkan tegula_vulkan tegula_spirv tegula_lang ${SPIRV_TOOLS_LIBRARY})

# The same again under the validation layers, with their checks of synchronisation. The loader must say that it has
# found them.
find_path(VULKAN_LAYER_DIR VkLayer_khronos_validation.json REQUIRED PATH_SUFFIXES share/vulkan/explicit_layer.d)
set(layers VK_ADD_LAYER_PATH=${VULKAN_LAYER_DIR} VK_INSTANCE_LAYERS=VK_LAYER_KHRONOS_validation VK_LAYER_VALIDATE_SYNC=1
           VK_LOADER_DEBUG=layer)
add_test(NAME vulkan_validated COMMAND test_vulkan)
set_tests_properties(vulkan_validated PROPERTIES ENVIRONMENT "${layers}"
                     PASS_REGULAR_EXPRESSION "Inserted device layer \"VK_LAYER_KHRONOS_validation\".*PASSED"
                     FAIL_REGULAR_EXPRESSION "Validation Error|FAILED" SKIP_REGULAR_EXPRESSION "SKIPPED")
