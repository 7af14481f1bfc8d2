tegula_test(device tegula_device tegula_cuda tegula_lang interpreter SHARDS 6)
