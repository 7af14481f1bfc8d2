find_package(hwy 1.2 REQUIRED)

tegula_test(cpu tegula_cpu tegula_lang hwy::hwy)
