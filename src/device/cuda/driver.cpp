#include "device/cuda/driver.h"

#include <array>

#include "core/shared_library.h"
#include "core/text.h"
#include "device/fork_guard.h"

namespace tegula::cuda {
namespace {

// Any driver of the toolkit's major version runs its code.
constexpr int oldest_version = CUDA_VERSION / 1000 * 1000;

std::string describe(const Driver& functions, CUresult result) {
  const char* name = nullptr;
  const char* text = nullptr;
  functions.cuGetErrorName(result, &name);
  functions.cuGetErrorString(result, &text);
  return name != nullptr && text != nullptr ? str(text, " (", name, ')') : str("error ", static_cast<int>(result));
}

ErrorCode error_code(CUresult result) {
  switch (result) {
    case CUDA_ERROR_OUT_OF_MEMORY: return ErrorCode::out_of_memory;
    case CUDA_ERROR_NOT_SUPPORTED:
    case CUDA_ERROR_NO_BINARY_FOR_GPU:
    case CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES: return ErrorCode::unsupported;
    case CUDA_ERROR_NO_DEVICE:
    case CUDA_ERROR_NOT_INITIALIZED:
    case CUDA_ERROR_DEVICE_UNAVAILABLE:
    case CUDA_ERROR_DEVICE_NOT_LICENSED: return ErrorCode::unavailable;
    // After these the context takes no more work.
    case CUDA_ERROR_DEINITIALIZED:
    case CUDA_ERROR_CONTEXT_IS_DESTROYED:
    case CUDA_ERROR_ECC_UNCORRECTABLE:
    case CUDA_ERROR_ILLEGAL_ADDRESS:
    case CUDA_ERROR_ILLEGAL_INSTRUCTION:
    case CUDA_ERROR_MISALIGNED_ADDRESS:
    case CUDA_ERROR_INVALID_ADDRESS_SPACE:
    case CUDA_ERROR_INVALID_PC:
    case CUDA_ERROR_HARDWARE_STACK_ERROR:
    case CUDA_ERROR_ASSERT:
    case CUDA_ERROR_LAUNCH_FAILED:
    case CUDA_ERROR_LAUNCH_TIMEOUT: return ErrorCode::device_lost;
    default: return ErrorCode::internal;
  }
}

SharedLibrary open_library() {
  try {
    return SharedLibrary(std::array<std::string, 1>{"libcuda.so.1"});
  } catch (const Error& error) {
    fail(ErrorCode::unavailable, "no NVIDIA driver is installed (", error.what(),
         "); with an NVIDIA card, install a driver for CUDA 13, and NVRTC: pip install 'tegula[cuda]'");
  }
}

Driver load() {
  const SharedLibrary library = open_library();
  Driver functions;
  int version = 0;
  library.bind(functions.cuDriverGetVersion, "cuDriverGetVersion");
  if (functions.cuDriverGetVersion(&version) == CUDA_SUCCESS && version < oldest_version) {
    fail(ErrorCode::unavailable, "the NVIDIA driver is for CUDA ", version / 1000, '.', version % 1000 / 10,
         "; update it to one for CUDA ", oldest_version / 1000, " or later");
  }

// Two steps, so that the name is expanded before it is quoted.
#define TEGULA_QUOTE(name) #name
#define TEGULA_BIND(name) library.bind(functions.name, TEGULA_QUOTE(name));
  TEGULA_CUDA_FUNCTIONS(TEGULA_BIND)

  if (const CUresult result = functions.cuInit(0); result != CUDA_SUCCESS) {
    fail(ErrorCode::unavailable, "the NVIDIA driver did not start: ", describe(functions, result));
  }
  return functions;
}

/// Every function fails.
Driver disabled() {
  Driver functions;
#define TEGULA_DISABLE(name) functions.name = [](auto...) { return CUDA_ERROR_NOT_INITIALIZED; };
  TEGULA_CUDA_FUNCTIONS(TEGULA_DISABLE)
  return functions;
}

constinit backend::ForkGuard fork_guard("CUDA");

}  // namespace

const Driver& driver() {
  static const Driver loaded = load();
  static const Driver forked = disabled();
  return fork_guard.is_forked() ? forked : loaded;
}

void check(CUresult result, std::string_view doing) {
  if (result == CUDA_SUCCESS) return;
  fork_guard.require_unforked();
  const ErrorCode code = error_code(result);
  fail(code, "CUDA failed while ", doing, ": ", describe(driver(), result),
       code == ErrorCode::device_lost ? "; the driver takes no more work from this process" : "");
}

}  // namespace tegula::cuda
