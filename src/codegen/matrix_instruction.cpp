#include "codegen/matrix_instruction.h"

#include <algorithm>

#include "codegen/layout.h"
#include "core/extent.h"

namespace tegula::codegen {
namespace {

constexpr auto row = FragmentLayout::row;
constexpr auto column = FragmentLayout::column;

MatrixInstruction mma(Dtype operand) {
  const std::vector lanes = {column(1), column(2), row(0), row(1), row(2)};
  return {.m = 16,
          .n = 8,
          .k = 16,
          .operand = operand,
          .a = {lanes, {column(0), row(3), column(3)}},
          .b = {{row(1), row(2), column(0), column(1), column(2)}, {row(0), row(3)}},
          .c = {lanes, {column(0), row(3)}},
          .has_matrix_loads = true};
}

/// Four warps, one below the other, each with the fragments of several `mma` side by side.
MatrixInstruction wgmma(Dtype operand, int n) {
  const MatrixInstruction warp = mma(operand);
  MatrixInstruction group{MatrixUnit::warpgroup, 4 * warp.m, n, warp.k, operand, warp.accumulator, warp.a, {}, warp.c};
  for (FragmentLayout* layout : {&group.a, &group.c}) layout->threads.insert(layout->threads.end(), {row(4), row(5)});
  for (int bit = exact_log2(warp.n); bit < exact_log2(n); ++bit) group.c.elements.push_back(column(bit));
  return group;
}

std::vector<MatrixInstruction> instructions_of(MatrixUnit unit) {
  std::vector<MatrixInstruction> table;
  for (const Dtype operand : {float16, bfloat16}) {
    table.push_back(mma(operand));
    for (int n = 16; unit == MatrixUnit::warpgroup && n <= 256; n *= 2) table.push_back(wgmma(operand, n));
  }
  return table;
}

}  // namespace

std::array<int, 2> FragmentLayout::position(int thread, int element) const {
  std::array<int, 2> result{};
  for (std::size_t i = 0; i < threads.size(); ++i) result[threads[i].axis] |= (thread >> i & 1) << threads[i].bit;
  for (std::size_t i = 0; i < elements.size(); ++i) result[elements[i].axis] |= (element >> i & 1) << elements[i].bit;
  return result;
}

std::vector<int> FragmentLayout::thread_bits(const Shape& shape) const {
  std::vector<int> bits;
  bits.reserve(threads.size());
  for (const auto [axis, bit] : threads) bits.push_back(AxisBits(shape, axis)[bit]);
  return bits;
}

int MatrixInstruction::side() const { return std::max({m, n, k}); }

std::span<const MatrixInstruction> matrix_instructions(const Target& target) {
  // Never destroyed, since other threads may still compile while the process exits.
  static const auto& warps = *new std::vector(instructions_of(MatrixUnit::warp));
  static const auto& warpgroups = *new std::vector(instructions_of(MatrixUnit::warpgroup));
  if (target.matrix_unit == MatrixUnit::none) return {};
  return target.matrix_unit == MatrixUnit::warp ? warps : warpgroups;
}

}  // namespace tegula::codegen
