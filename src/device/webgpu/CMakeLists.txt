find_package(Wgpu REQUIRED)

tegula_component(webgpu PUBLIC tegula_device_support PRIVATE tegula_codegen tegula_wgsl Wgpu::Wgpu)
