tegula_component(graph PUBLIC tegula_kernels)
