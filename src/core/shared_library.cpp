#include "core/shared_library.h"

#include <dlfcn.h>

#include "core/text.h"

namespace tegula {

SharedLibrary::SharedLibrary(std::span<const std::string> candidates) {
  std::string reason;
  for (const std::string& candidate : candidates) {
    handle_ = dlopen(candidate.c_str(), RTLD_NOW | RTLD_LOCAL);
    name_ = candidate;
    if (handle_ != nullptr) return;
    // A path beside our own binary is only a guess, and would tell the user nothing.
    if (reason.empty() && !candidate.starts_with("$ORIGIN")) reason = dlerror();
  }
  fail(ErrorCode::unavailable, reason);
}

void* SharedLibrary::symbol(const char* name) const {
  void* address = dlsym(handle_, name);
  if (address == nullptr) fail(ErrorCode::unavailable, name_, " is too old: it lacks ", name);
  return address;
}

}  // namespace tegula
