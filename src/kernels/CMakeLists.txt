tegula_component(kernels INTERNAL PUBLIC tegula_core tegula_lang)
