#pragma once

#include <numbers>

#include "tegula/lang.h"

namespace tegula::lang {

/// `exp(x)` where `x` is not positive. On a GPU it takes a quarter of the instructions, and float32 is good to a
/// relative 1e-7 times the size of `x`.
inline Tile decay(const Tile& x) {
  return x.dtype() == float32 && target().has_threads() ? fast_exp2(x * std::numbers::log2e) : exp(x);
}

}  // namespace tegula::lang
