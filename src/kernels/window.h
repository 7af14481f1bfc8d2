// How fusion reaches into a kernel: callbacks on a tile and its coordinates.
#pragma once

#include <functional>
#include <vector>

#include "tegula/lang.h"

namespace tegula::kernels {

/// A rectangle of an array, as `lang::load` takes it: `extent` spans the last axes. It may overhang the array.
/// The rows of a matrix may instead be gathered: the origin's last entry but one, and any before it, is then a column.
struct Window {
  std::vector<lang::Tile> origin;
  Shape extent;
};

/// Gives the tile of an array at a window. What it gives beyond the array is unspecified.
using Source = std::function<lang::Tile(const Window&)>;

/// Takes a kernel's results at a window, and stores them or what follows from them.
using Epilogue = std::function<void(const Window&, const std::vector<lang::Tile>&)>;

}  // namespace tegula::kernels
