find_package(Wgpu REQUIRED)

tegula_test(tensor tegula_tensor Wgpu::Wgpu)
