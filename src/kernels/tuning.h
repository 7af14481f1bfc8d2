// Lets the tuner vary the tile sizes that were picked for a kernel.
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

/// The name under which a variation holds a place in a cost model's ranking, and how many places are worth timing.
inline constexpr const char* ranked_choice = "rank";
inline constexpr int timed_ranks = 8;

/// Which of `count` ranked candidates to take: the first, unless a `VariationScope` says otherwise.
std::size_t tunable_choice(std::size_t count);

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
