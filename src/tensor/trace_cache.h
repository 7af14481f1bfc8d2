// What `JitCache` is made of.
#pragma once

#include <string>

#include "core/lru_cache.h"
#include "tensor/traced_function.h"

namespace tegula::tensor {

/// The programs of one function. Threads may share it.
class TraceCache {
 public:
  explicit TraceCache(std::size_t capacity) : functions_(capacity) {}

  /// As `JitCache::call`. After an error `arguments` still have their values, but for those that a launch may have
  /// written over, which hold nothing.
  JitCache::Results call(Arguments& arguments, const std::string& key, const JitCache::Body& body);

  std::size_t size() const { return functions_.size(); }

 private:
  LruCache<const TracedFunction> functions_;
};

}  // namespace tegula::tensor
