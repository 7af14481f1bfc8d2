tegula_test(device tegula_device tegula_cuda tegula_spirv ${SPIRV_TOOLS_LIBRARY} tegula_lang interpreter SHARDS 6)
