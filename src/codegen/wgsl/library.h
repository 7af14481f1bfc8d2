// The WGSL functions that printed code may call. They are written in library/.
#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>
#include <string_view>

#include "tegula/target.h"

namespace tegula::codegen::wgsl {

class Library {
 public:
  static const Library& of(const Target& target);

  bool has(std::string_view name) const { return declarations_.contains(name); }

  /// The declarations that `code` needs, each after those that it needs itself.
  std::string needed_by(std::string_view code) const;

 private:
  explicit Library(bool has_int64);

  void add(std::string_view source);
  void collect(std::string_view code, std::set<std::string_view>& seen, std::string& text) const;

  std::map<std::string, std::string, std::less<>> declarations_;
};

}  // namespace tegula::codegen::wgsl
