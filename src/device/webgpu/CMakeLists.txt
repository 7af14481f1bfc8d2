find_package(Wgpu REQUIRED)

tegula_component(webgpu INTERNAL PUBLIC tegula_device_support PRIVATE tegula_codegen tegula_wgsl Wgpu::Wgpu)
