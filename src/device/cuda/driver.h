// The CUDA driver, loaded at run time.
#pragma once

#include <cuda.h>

#include <string_view>

// clang-format off
#define TEGULA_CUDA_FUNCTIONS(X)                                                                                 \
  X(cuInit) X(cuDriverGetVersion) X(cuGetErrorName) X(cuGetErrorString)                                          \
  X(cuDeviceGetCount) X(cuDeviceGet) X(cuDeviceGetName) X(cuDeviceGetAttribute)                                  \
  X(cuDevicePrimaryCtxRetain) X(cuDevicePrimaryCtxRelease) X(cuCtxPushCurrent) X(cuCtxPopCurrent)                \
  X(cuStreamCreate) X(cuStreamDestroy) X(cuStreamSynchronize) X(cuStreamQuery) X(cuStreamWaitEvent)              \
  X(cuEventCreate) X(cuEventDestroy) X(cuEventRecord) X(cuEventQuery) X(cuEventSynchronize) X(cuEventElapsedTime) \
  X(cuMemAlloc) X(cuMemFree) X(cuMemAllocHost) X(cuMemFreeHost) X(cuMemGetInfo)                                  \
  X(cuMemcpyHtoDAsync) X(cuMemcpyDtoHAsync) X(cuMemsetD8Async)                                                   \
  X(cuModuleLoadData) X(cuModuleUnload) X(cuModuleGetFunction) X(cuFuncSetAttribute)                             \
  X(cuOccupancyMaxActiveBlocksPerMultiprocessor) X(cuTensorMapEncodeTiled) X(cuLaunchKernelEx)                   \
  X(cuOccupancyMaxActiveClusters)                                                                                \
  X(cuGraphCreate) X(cuGraphDestroy) X(cuGraphAddKernelNode) X(cuGraphInstantiate) X(cuGraphLaunch)              \
  X(cuGraphAddDependencies) X(cuGraphExecKernelNodeSetParams) X(cuGraphExecDestroy)
// clang-format on

namespace tegula::cuda {

/// cuda.h's macros add the version to each name (`cuMemAlloc_v2`), in the members and in the symbols looked up alike.
struct Driver {
#define TEGULA_DECLARE(name) decltype(&::name) name = nullptr;  // NOLINT(bugprone-macro-parentheses)
  TEGULA_CUDA_FUNCTIONS(TEGULA_DECLARE)
#undef TEGULA_DECLARE
};

/// Loads and initialises the driver on first use, or throws `unavailable`.
const Driver& driver();

/// Throws the error that `result` stands for, saying that it came of `doing` something.
void check(CUresult result, std::string_view doing);

}  // namespace tegula::cuda
