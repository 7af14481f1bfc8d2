#include <utility>

#include "codegen/passes/passes.h"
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

void expand(ir::Kernel& kernel, const Facts& facts, ir::Region& region) {
  for (ir::Op& op : std::exchange(region.ops, {})) {
    for (ir::Region& inner : op.regions) expand(kernel, facts, inner);
    if (op.code == Opcode::dequantize) {
      ir::expand_dequantize(kernel, op, region.ops);
    } else if (const ir::Op* weights = weights_of_one_row(kernel, facts, op)) {
      ir::expand_dequantized_dot(kernel, op, ir::Dequantization::of(*weights), region.ops);
    } else {
      region.ops.push_back(std::move(op));
    }
  }
}

}  // namespace

void expand_dequantize(ir::Kernel& kernel) {
  if (!ir::has_dequantize(kernel)) return;
  const ir::Kernel original = kernel;
  expand(kernel, Facts(original), kernel.body);
  ir::simplify(kernel);
}

}  // namespace tegula::codegen
