find_package(Wgpu REQUIRED)

tegula_test(webgpu tegula_webgpu tegula_wgsl Wgpu::Wgpu)
