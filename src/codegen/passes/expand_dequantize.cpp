#include <utility>

#include "codegen/passes/passes.h"
#include "core/extent.h"
#include "lang/dequantization.h"

namespace tegula::codegen {
namespace {

using ir::Opcode;

/// The `dequantize` whose transpose `op` multiplies one row by, if it does.
const ir::Op* weights_of_one_row(const ir::Kernel& kernel, const Facts& facts, const ir::Op& op) {
  if (op.code != Opcode::dot || kernel.type(op.result()).shape[0] != 1) return nullptr;
  const ir::Op* transpose = facts.defined_by(op.operands[1], Opcode::transpose);
  return transpose != nullptr ? facts.defined_by(transpose->operands[0], Opcode::dequantize) : nullptr;
}

/// The half precision of `row`, if a matrix unit can multiply it by the codes of `weights`.
std::optional<Dtype> half_for_unit(const ir::Kernel& kernel, const Facts& facts, const Target& target, ir::Value row,
                                   const ir::Dequantization& weights) {
  const ir::Op* cast = facts.defined_by(row, Opcode::cast);
  const Dtype dtype = kernel.type(cast != nullptr ? cast->operands[0] : row).dtype;
  const Shape& words = kernel.type(weights.codes).shape;
  const MatrixInstruction* mma = ir::row_product_instruction(target.matrix_instructions, dtype);
  // Pairs of FP4 pass through subnormals, which a driver of cooperative matrices may flush.
  const bool suits = mma != nullptr && (!weights.table || mma->has_matrix_loads) && ir::fit_in_pairs(kernel, weights) &&
                     words[0] >= 8 && words[1] >= 32 && element_count(words) == ceil_pow2(element_count(words));
  return suits ? std::optional(dtype) : std::nullopt;
}

void expand(ir::Kernel& kernel, const Facts& facts, const Target& target, ir::Region& region) {
  for (ir::Op& op : std::exchange(region.ops, {})) {
    for (ir::Region& inner : op.regions) expand(kernel, facts, target, inner);
    if (op.code == Opcode::dequantize) {
      ir::expand_dequantize(kernel, op, region.ops);
    } else if (const ir::Op* weights = weights_of_one_row(kernel, facts, op)) {
      const ir::Dequantization packed = ir::Dequantization::of(*weights);
      ir::expand_dequantized_dot(kernel, op, packed, half_for_unit(kernel, facts, target, op.operands[0], packed),
                                 region.ops);
    } else {
      region.ops.push_back(std::move(op));
    }
  }
}

}  // namespace

void expand_dequantize(ir::Kernel& kernel, const Target& target) {
  if (!ir::has_dequantize(kernel)) return;
  const ir::Kernel original = kernel;
  expand(kernel, Facts(original), target, kernel.body);
  ir::simplify(kernel);
}

}  // namespace tegula::codegen
