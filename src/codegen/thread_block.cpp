#include "codegen/thread_block.h"

#include <algorithm>

#include "codegen/facts.h"
#include "core/bits.h"
#include "core/extent.h"

namespace tegula::codegen {
namespace {

constexpr int warp_threads = 32;
constexpr int warpgroup_threads = 128;

bool suits_matrix_unit(const ir::Kernel& kernel, const ir::Op& dot) {
  const ir::Type& a = kernel.type(dot.operands[0]);
  return is_half(a.dtype) && std::min({a.shape[0], a.shape[1], kernel.type(dot.result()).shape[1]}) >= 16;
}

std::int64_t threads_for(const ir::Kernel& kernel, const ir::Op& dot, const ThreadBlock& block) {
  const Shape& accumulator = kernel.type(dot.result()).shape;
  if (block.unit == MatrixUnit::none || !suits_matrix_unit(kernel, dot)) return element_count(accumulator) / 16;
  if (block.chained || (block.unit == MatrixUnit::warpgroup && accumulator[0] >= 64)) return 2 * accumulator[0];
  return element_count(accumulator) / 32;
}

/// Gives the threads that are left the highest bits of whichever axis has most, leaving each axis `least`.
void split_evenly(Layout& layout, int thread_bits, AxisBits rows, AxisBits columns, int least) {
  while (std::ssize(layout.threads) < thread_bits) {
    AxisBits& axis = rows.count >= columns.count ? rows : columns;
    layout.threads.push_back(axis.count > least ? axis.first + --axis.count : no_bit);
  }
}

/// Four neighbouring columns to a thread, eight threads along a row, and as square a share as can be.
Layout plain_layout(const Shape& shape, const ThreadBlock& block) {
  const AxisBits rows(shape, 0);
  const AxisBits columns(shape, 1);
  Layout layout{index_bits(shape), {columns[2], columns[3], columns[4]}};
  if (!block.chained) std::erase(layout.threads, no_bit);
  int next_row = 0;
  int next_column = 5;
  while (std::ssize(layout.threads) < exact_log2(block.threads)) {
    const int column_registers = columns.count - next_column + 2;
    const bool by_row =
        block.chained || next_row < 2 || next_column >= columns.count || rows.count - next_row >= column_registers;
    layout.threads.push_back(by_row && (block.chained || next_row < rows.count) ? rows[next_row++]
                                                                                : columns[next_column++]);
  }
  layout.threads.resize(exact_log2(block.threads));
  // Shared memory serves vectors twice as fast if each is wanted by two of four neighbouring lanes. So of the two
  // lowest bits of a lane, one goes to each operand.
  if (layout.threads.size() > 3) std::rotate(&layout.threads[1], &layout.threads[3], &layout.threads[3] + 1);
  return layout;
}

}  // namespace

ThreadBlock ThreadBlock::choose(const ir::Kernel& kernel, const Target& target) {
  const Facts facts(kernel);
  ThreadBlock block{.unit = target.matrix_unit};
  std::vector<const ir::Op*> dots;
  std::int64_t largest = 1;
  ir::walk(kernel.body, [&](const ir::Op& op) {
    for (const ir::Value value : op.operands) largest = std::max(largest, element_count(kernel.type(value).shape));
    if (op.code != ir::Opcode::dot) return;
    dots.push_back(&op);
    block.chained |= facts.follows_dot(op.operands[0]);
  });

  std::int64_t wanted = dots.empty() ? largest / (target.emulated ? 16 : 8) : 0;
  for (const ir::Op* dot : dots) wanted = std::max(wanted, threads_for(kernel, *dot, block));
  wanted = std::clamp<std::int64_t>(wanted, target.emulated ? 8 : warp_threads, 256);
  if (kernel.hints.threads > 0) wanted = std::max(kernel.hints.threads, target.lanes);
  block.threads = static_cast<int>(floor_pow2(std::min<std::int64_t>(wanted, target.max_threads)));
  block.lanes = std::min(target.lanes, block.threads);
  return block;
}

MatrixUnit ThreadBlock::unit_for(const ir::Kernel& kernel, const ir::Op& dot) const {
  if (unit == MatrixUnit::none || !suits_matrix_unit(kernel, dot)) return MatrixUnit::none;
  const Shape& accumulator = kernel.type(dot.result()).shape;
  // Each warpgroup takes 64 rows at a time, and up to 256 columns.
  const bool fits =
      threads >= warpgroup_threads && threads <= 256 && 2 * accumulator[0] >= threads && accumulator[1] <= 256;
  return fits ? unit : MatrixUnit::warp;
}

Layout ThreadBlock::accumulator_layout(const ir::Kernel& kernel, const ir::Op& dot) const {
  const Shape& shape = kernel.type(dot.result()).shape;
  const MatrixUnit chosen = unit_for(kernel, dot);
  if (chosen == MatrixUnit::none) return plain_layout(shape, *this);

  const AxisBits rows(shape, 0);
  const AxisBits columns(shape, 1);
  Layout layout{index_bits(shape), {columns[1], columns[2], rows[0], rows[1], rows[2]}};
  if (chosen == MatrixUnit::warpgroup || chained) {
    for (int row = 4; std::ssize(layout.threads) < exact_log2(threads); ++row) layout.threads.push_back(rows[row]);
  }
  split_evenly(layout, exact_log2(threads), rows, columns, 4);
  return layout;
}

Layout ThreadBlock::operand_layout(const ir::Kernel& kernel, const ir::Op& dot, int operand) const {
  const Shape& shape = kernel.type(dot.operands[operand]).shape;
  const AxisBits from(kernel.type(dot.result()).shape, operand);
  Layout layout = accumulator_layout(kernel, dot);
  layout.bits = index_bits(shape);
  for (int& bit : layout.threads) bit = from.holds(bit) ? AxisBits(shape, operand)[bit - from.first] : no_bit;
  if (operand == 0 && unit_for(kernel, dot) != MatrixUnit::none) {
    // A matrix unit takes its left operand just as it gives its accumulators.
    layout.threads[0] = 1;
    layout.threads[1] = 2;
  }
  return layout;
}

}  // namespace tegula::codegen
