#pragma once

#include <span>
#include <string>

namespace tegula {

/// A library opened at run time. It stays loaded, since drivers leave threads and exit handlers behind.
class SharedLibrary {
 public:
  /// Opens the first of `candidates` that loads, or throws `unavailable` with the loader's reason.
  explicit SharedLibrary(std::span<const std::string> candidates);

  /// Points `function` at the symbol `name`, or throws `unavailable`.
  template <class Function>
  void bind(Function*& function, const char* name) const {
    function = reinterpret_cast<Function*>(symbol(name));
  }

 private:
  void* symbol(const char* name) const;

  void* handle_ = nullptr;
  std::string name_;
};

}  // namespace tegula
