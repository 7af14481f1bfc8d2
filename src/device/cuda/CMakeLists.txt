# Only the headers are needed: the driver and NVRTC are loaded at run time.
find_path(NVRTC_INCLUDE_DIR nvrtc.h REQUIRED
          HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda
          PATH_SUFFIXES include targets/x86_64-linux/include targets/sbsa-linux/include)

tegula_component(cuda INTERNAL PUBLIC tegula_device_support PRIVATE tegula_codegen ${CMAKE_DL_LIBS})
target_include_directories(tegula_cuda SYSTEM PRIVATE ${NVRTC_INCLUDE_DIR})
