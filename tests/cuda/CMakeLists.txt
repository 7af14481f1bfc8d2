tegula_test(cuda tegula_cuda tegula_tensor)
