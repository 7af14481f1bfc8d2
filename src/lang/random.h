// The generator behind every random number.
#pragma once

#include <array>

#include "tegula/lang.h"

namespace tegula::lang {

/// 64 bits as two uint32, the high one first.
using Words = std::array<Tile, 2>;

/// Threefry-2x32 with 20 rounds (Salmon, Moraes, Dror and Shaw, 2011).
Words threefry(const Words& key, const Words& counter);

}  // namespace tegula::lang
