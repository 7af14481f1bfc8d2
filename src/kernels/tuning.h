// Lets the tuner vary the tile sizes that a blocking rule has picked.
#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace tegula::kernels {

/// By the name of each size: how many times to double it, or if negative to halve it.
using Variation = std::map<std::string, int>;

/// `size`, unless a `VariationScope` is open on this thread. Nothing outside the kernel may depend on the result, and
/// the kernel's time may not depend on its operands' values.
std::int64_t tunable(const std::string& name, std::int64_t size);

/// Applies `variation`, and adds to it the names that it lacks.
class VariationScope {
 public:
  explicit VariationScope(Variation& variation);
  VariationScope(const VariationScope&) = delete;
  VariationScope& operator=(const VariationScope&) = delete;
  ~VariationScope();

 private:
  Variation* outer_;
};

}  // namespace tegula::kernels
