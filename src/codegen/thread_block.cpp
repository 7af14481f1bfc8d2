#include "codegen/thread_block.h"

#include <algorithm>

#include "codegen/facts.h"
#include "codegen/passes/packed_operands.h"
#include "core/extent.h"

namespace tegula::codegen {
namespace {

/// For a thread. With more, registers spill.
constexpr std::int64_t most_accumulators = 128;

/// The instruction of one subgroup that can make the product, or null.
const MatrixInstruction* subgroup_instruction(const ir::Kernel& kernel, const ir::Op& dot, const ThreadBlock& block) {
  const ir::Type& a = kernel.type(dot.operands[0]);
  const ir::Type& c = kernel.type(dot.result());
  const auto allowed = static_cast<Precision>(dot.attributes.empty() ? 0 : dot.attributes[0]);
  const auto found = std::ranges::find_if(block.instructions, [&](const MatrixInstruction& mma) {
    return mma.scope == MatrixUnit::warp && mma.left == a.dtype && mma.right == kernel.type(dot.operands[1]).dtype &&
           mma.accumulator == c.dtype && mma.precision <= allowed && a.shape[1] >= mma.k &&
           std::min(c.shape[0], c.shape[1]) >= side_of(mma);
  });
  return found == block.instructions.end() ? nullptr : &*found;
}

std::int64_t threads_for(const ir::Kernel& kernel, const ir::Op& dot, const ThreadBlock& block) {
  const Shape& shape = kernel.type(dot.result()).shape;
  const MatrixInstruction* mma = subgroup_instruction(kernel, dot, block);
  if (mma == nullptr) return element_count(shape) / 16;
  const bool by_warpgroups = std::ranges::any_of(block.instructions, [&](const MatrixInstruction& other) {
    return other.scope == MatrixUnit::warpgroup && shape[0] >= other.m;
  });
  const std::int64_t by_rows = shape[0] / mma->m * mma->threads();
  if (by_warpgroups) return std::max(by_rows, element_count(shape) / most_accumulators);
  return std::max<std::int64_t>(block.chained ? by_rows : element_count(shape) / 32, mma->threads());
}

/// Gives the threads that are left the highest bits of whichever axis has most, leaving each axis `least`.
void split_evenly(Layout& layout, int bits, AxisBits rows, AxisBits columns, int least) {
  while (std::ssize(layout.threads) < bits) {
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

std::vector<int> thread_bits(const FragmentLayout& fragment, const Shape& shape) {
  std::vector<int> bits;
  bits.reserve(fragment.threads.size());
  for (const FragmentLayout::Bit bit : fragment.threads) {
    bits.push_back(bit == FragmentLayout::copy() ? no_bit : AxisBits(shape, bit.axis)[bit.bit]);
  }
  return bits;
}

int side_of(const MatrixInstruction& mma) { return std::max(mma.m, mma.n); }

ThreadBlock ThreadBlock::choose(const ir::Kernel& kernel, const Target& target) {
  const Facts facts(kernel);
  ThreadBlock block{.instructions = target.matrix_instructions};
  std::vector<const ir::Op*> dots;
  std::int64_t largest = 1;
  ir::walk(kernel.body, [&](const ir::Op& op) {
    for (const ir::Value value : op.operands) largest = std::max(largest, element_count(kernel.type(value).shape));
    if (op.code != ir::Opcode::dot) return;
    dots.push_back(&op);
    block.chained |= facts.follows_dot(op.operands[0]);
  });

  std::int64_t wanted = dots.empty() ? largest / (target.hides_latency() ? 8 : 16) : 0;
  for (const ir::Op* dot : dots) wanted = std::max(wanted, threads_for(kernel, *dot, block));
  wanted = std::clamp<std::int64_t>(wanted, std::min(32, target.block_threads), 256);
  if (kernel.hints.threads > 0) wanted = std::max(kernel.hints.threads, target.lanes);
  block.threads = static_cast<int>(floor_pow2(std::min<std::int64_t>(wanted, target.max_threads)));
  block.lanes = std::min(target.lanes, block.threads);
  // Unpacking is all the work of the narrowest products, and a producer would only take registers from it.
  const auto is_narrow = [&](const ir::Op* dot) { return kernel.type(dot->result()).shape[1] <= 16; };
  block.by_subgroups = std::ranges::all_of(dots, is_narrow) && !dequantised_in_registers(kernel, facts, block).empty();
  return block;
}

const MatrixInstruction* ThreadBlock::instruction_for(const ir::Kernel& kernel, const ir::Op& dot) const {
  const MatrixInstruction* mma = subgroup_instruction(kernel, dot, *this);
  if (mma == nullptr || threads < mma->threads()) return nullptr;
  if (by_subgroups) return mma;
  // One or two warpgroups, each with rows of its own, or if there are too few, with half of the columns.
  const Shape& shape = kernel.type(dot.result()).shape;
  const MatrixInstruction* widest = mma;
  for (const MatrixInstruction& other : instructions) {
    const int groups = threads / other.threads();
    if (other.scope != MatrixUnit::warpgroup || other.left != mma->left || other.right != mma->right ||
        (groups != 1 && groups != 2) || shape[0] < other.m) {
      continue;
    }
    const std::int64_t columns = shape[0] >= groups * other.m ? shape[1] : shape[1] / groups;
    if (other.n > widest->n && other.n <= columns) widest = &other;
  }
  return widest;
}

MatrixUnit ThreadBlock::unit_for(const ir::Kernel& kernel, const ir::Op& dot) const {
  const MatrixInstruction* mma = instruction_for(kernel, dot);
  return mma == nullptr ? MatrixUnit::none : mma->scope;
}

bool ThreadBlock::splits_columns(const ir::Kernel& kernel, const ir::Op& dot) const {
  const MatrixInstruction* mma = instruction_for(kernel, dot);
  return mma != nullptr && mma->scope == MatrixUnit::warpgroup && threads > mma->threads() &&
         kernel.type(dot.result()).shape[0] == mma->m;
}

Layout ThreadBlock::accumulator_layout(const ir::Kernel& kernel, const ir::Op& dot) const {
  const Shape& shape = kernel.type(dot.result()).shape;
  const MatrixInstruction* mma = instruction_for(kernel, dot);
  if (mma == nullptr) return plain_layout(shape, *this);

  const AxisBits rows(shape, 0);
  Layout layout{index_bits(shape), thread_bits(mma->c, shape)};
  if (splits_columns(kernel, dot)) {
    const AxisBits columns(shape, 1);
    layout.threads.push_back(columns[columns.count - 1]);
  } else if (mma->scope == MatrixUnit::warpgroup || chained) {
    for (int row = exact_log2(mma->m); std::ssize(layout.threads) < exact_log2(threads); ++row) {
      layout.threads.push_back(rows[row]);
    }
  }
  split_evenly(layout, exact_log2(threads), rows, AxisBits(shape, 1), exact_log2(side_of(*mma)));
  return layout;
}

Layout ThreadBlock::operand_layout(const ir::Kernel& kernel, const ir::Op& dot, int operand) const {
  const Shape& shape = kernel.type(dot.operands[operand]).shape;
  const AxisBits from(kernel.type(dot.result()).shape, operand);
  Layout layout = accumulator_layout(kernel, dot);
  layout.bits = index_bits(shape);
  for (int& bit : layout.threads) bit = from.holds(bit) ? AxisBits(shape, operand)[bit - from.first] : no_bit;
  if (const MatrixInstruction* mma = instruction_for(kernel, dot)) {
    std::ranges::copy(thread_bits(operand == 0 ? mma->a : mma->b, shape), layout.threads.begin());
  }
  return layout;
}

}  // namespace tegula::codegen
