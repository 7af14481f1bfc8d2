tegula_component(kernels PUBLIC tegula_core tegula_lang)
