tegula_test(device tegula_device tegula_cuda tegula_lang SHARDS 6)
