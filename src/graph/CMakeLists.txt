tegula_component(graph INTERNAL PUBLIC tegula_kernels)
