#include "kernels/tuning.h"

#include <algorithm>
#include <utility>

namespace tegula::kernels {
namespace {

thread_local Variation* current = nullptr;

}  // namespace

std::int64_t tunable(const std::string& name, std::int64_t size) {
  const int doublings = current != nullptr ? (*current)[name] : 0;
  return doublings >= 0 ? size << doublings : std::max<std::int64_t>(size >> -doublings, 1);
}

std::size_t tunable_choice(std::size_t count) {
  return current != nullptr ? std::min<std::size_t>((*current)[ranked_choice], count - 1) : 0;
}

VariationScope::VariationScope(Variation& variation) : outer_(std::exchange(current, &variation)) {}
VariationScope::~VariationScope() { current = outer_; }

}  // namespace tegula::kernels
