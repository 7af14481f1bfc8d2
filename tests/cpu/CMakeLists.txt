tegula_test(cpu tegula_cpu tegula_lang)
