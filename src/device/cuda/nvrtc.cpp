#include "device/cuda/nvrtc.h"

#include <dlfcn.h>
#include <nvrtc.h>

#include <array>
#include <cstdlib>
#include <memory>

#include "core/shared_library.h"
#include "core/text.h"

// clang-format off
#define TEGULA_NVRTC_FUNCTIONS(X)                                                                  \
  X(nvrtcVersion) X(nvrtcGetErrorString) X(nvrtcGetNumSupportedArchs) X(nvrtcGetSupportedArchs)    \
  X(nvrtcCreateProgram) X(nvrtcDestroyProgram) X(nvrtcCompileProgram)                              \
  X(nvrtcGetProgramLogSize) X(nvrtcGetProgramLog) X(nvrtcGetCUBINSize) X(nvrtcGetCUBIN)
// clang-format on

namespace tegula::cuda {
namespace {

struct Nvrtc {
#define TEGULA_DECLARE(name) decltype(&::name) name = nullptr;  // NOLINT(bugprone-macro-parentheses)
  TEGULA_NVRTC_FUNCTIONS(TEGULA_DECLARE)
  std::string version;
};

SharedLibrary open_library() {
  const std::string name = "libnvrtc.so.13";
  // First where pip puts it, seen from our Python module and from the program in its package.
  std::vector<std::string> candidates{"$ORIGIN/../nvidia/cu13/lib/" + name, "$ORIGIN/../../nvidia/cu13/lib/" + name,
                                      name};
  for (const char* variable : {"CUDA_HOME", "CUDA_PATH"}) {
    const char* home = std::getenv(variable);
    if (home == nullptr || *home == '\0') continue;
    for (const char* folder : {"/lib64/", "/lib/"}) candidates.push_back(str(home, folder, name));
  }
  candidates.push_back("/usr/local/cuda/lib64/" + name);
  try {
    return SharedLibrary(candidates);
  } catch (const Error& error) {
    fail(ErrorCode::unavailable, "NVRTC 13 is not installed (", error.what(),
         "); pip install 'tegula[cuda]', or install the CUDA 13 toolkit and set CUDA_HOME");
  }
}

/// NVRTC opens its built-in headers by their bare name, which works only if they are loaded or on the loader's path.
void load_builtins(const Nvrtc& functions) {
  Dl_info origin{};
  if (dladdr(reinterpret_cast<void*>(functions.nvrtcVersion), &origin) == 0) return;
  const std::string_view path = origin.dli_fname;
  const std::string name = "libnvrtc-builtins.so." + functions.version;
  const SharedLibrary builtins(std::array{str(path.substr(0, path.rfind('/') + 1), name), name});
}

Nvrtc load() {
  const SharedLibrary library = open_library();
  Nvrtc functions;
#define TEGULA_BIND(name) library.bind(functions.name, #name);
  TEGULA_NVRTC_FUNCTIONS(TEGULA_BIND)
  int major = 0;
  int minor = 0;
  functions.nvrtcVersion(&major, &minor);
  functions.version = str(major, '.', minor);
  load_builtins(functions);
  return functions;
}

const Nvrtc& nvrtc() {
  static const Nvrtc functions = load();
  return functions;
}

void check(nvrtcResult result, std::string_view log = {}) {
  if (result == NVRTC_SUCCESS) return;
  fail(result == NVRTC_ERROR_OUT_OF_MEMORY ? ErrorCode::out_of_memory : ErrorCode::internal,
       "NVRTC failed: ", nvrtc().nvrtcGetErrorString(result), log.empty() ? "" : "\n", log);
}

struct DestroyProgram {
  void operator()(nvrtcProgram program) const { nvrtc().nvrtcDestroyProgram(&program); }
};

std::string fetch(nvrtcProgram program, nvrtcResult (*get_size)(nvrtcProgram, std::size_t*),
                  nvrtcResult (*get)(nvrtcProgram, char*)) {
  std::size_t size = 0;
  check(get_size(program, &size));
  std::string bytes(size, '\0');
  check(get(program, bytes.data()));
  return bytes;
}

}  // namespace

std::string nvrtc_version() { return nvrtc().version; }

std::vector<int> nvrtc_capabilities() {
  int count = 0;
  check(nvrtc().nvrtcGetNumSupportedArchs(&count));
  std::vector<int> capabilities(count);
  check(nvrtc().nvrtcGetSupportedArchs(capabilities.data()));
  return capabilities;
}

Cubin nvrtc_compile(const std::string& source, const std::vector<std::string>& options) {
  const Nvrtc& functions = nvrtc();
  nvrtcProgram program = nullptr;
  check(functions.nvrtcCreateProgram(&program, source.c_str(), "kernel.cu", 0, nullptr, nullptr));
  const std::unique_ptr<_nvrtcProgram, DestroyProgram> owner(program);

  std::vector<const char*> arguments;
  arguments.reserve(options.size());
  for (const std::string& option : options) arguments.push_back(option.c_str());
  const nvrtcResult result = functions.nvrtcCompileProgram(program, static_cast<int>(options.size()), arguments.data());

  std::string log = fetch(program, functions.nvrtcGetProgramLogSize, functions.nvrtcGetProgramLog);
  std::erase(log, '\0');
  check(result, log);
  return {fetch(program, functions.nvrtcGetCUBINSize, functions.nvrtcGetCUBIN), log};
}

}  // namespace tegula::cuda
