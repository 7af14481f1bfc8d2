tegula_test(codegen tegula_codegen tegula_cuda)
