#include <utility>

#include "codegen/passes/passes.h"
#include "codegen/passes/rewrite.h"

namespace tegula::codegen {

using ir::Opcode;
using ir::Value;

void orient_loads(ir::Kernel& kernel) {
  const ir::Kernel original = kernel;
  const Facts facts(original);
  rewrite(kernel, kernel.body, [&](Rewriter& out, ir::Op& op) {
    if (op.code != Opcode::load || out.type(op.result()).shape.size() != 2) return out.keep(std::move(op));
    ir::Access access = ir::Access::of(op);
    const auto along = facts.contiguous_axis(access);
    if (!along || along->tile_axis == 1) return out.keep(std::move(op));
    for (ir::Access::Axis& axis : access.axes) axis.tile_axis = axis.tile_axis < 0 ? -1 : 1 - axis.tile_axis;
    access.write_to(op);
    for (Value& operand : op.operands) {
      if (!out.type(operand).shape.empty()) operand = out.transpose(operand);
    }
    const auto [dtype, shape] = out.type(op.result());
    out.define(op.result(),
               out.transpose(out.make(op.code, {dtype, {shape[1], shape[0]}}, op.operands, op.attributes)));
  });
}

}  // namespace tegula::codegen
