tegula_test(tensor tegula_tensor)
