// The instructions that multiply matrices, as data. The lowering takes their shapes and layouts from here.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "tegula/dtype.h"
#include "tegula/shape.h"
#include "tegula/target.h"

namespace tegula::codegen {

/// NVIDIA's, for the instructions that no one else has.
inline constexpr int warp_threads = 32;
inline constexpr int warpgroup_threads = 4 * warp_threads;

/// Which thread holds each element of an instruction's matrix, and in which place among its own.
struct FragmentLayout {
  struct Bit {
    int axis;  ///< 0 for rows, 1 for columns.
    int bit;
  };
  static constexpr Bit row(int bit) { return {0, bit}; }
  static constexpr Bit column(int bit) { return {1, bit}; }

  /// For each bit of the thread's index, and of the element's place, the bit of the position that it supplies.
  std::vector<Bit> threads, elements;

  int element_count() const { return 1 << elements.size(); }
  /// The row and the column.
  std::array<int, 2> position(int thread, int element) const;
  /// The start of `Layout::threads`, for a matrix of `shape` that is made of such fragments.
  std::vector<int> thread_bits(const Shape& shape) const;
};

/// `c [m, n] += a [m, k] * b [k, n]`, by all the threads of a subgroup or of a warpgroup together.
struct MatrixInstruction {
  MatrixUnit scope = MatrixUnit::warp;
  int m = 0, n = 0, k = 0;
  Dtype operand = float16;
  Dtype accumulator = float32;
  FragmentLayout a, b, c;  ///< A warpgroup reads `b` from shared memory, so has no layout for it.
  /// Whether `Kind::load_matrices` gives operands in these layouts.
  bool has_matrix_loads = false;

  int threads() const { return 1 << c.threads.size(); }
  /// The side of the smallest square that takes whole fragments of all three matrices.
  int side() const;
};

/// They last as long as the process.
std::span<const MatrixInstruction> matrix_instructions(const Target& target);

}  // namespace tegula::codegen
