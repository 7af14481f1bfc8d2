#include <algorithm>
#include <set>
#include <utility>

#include "codegen/passes/packed_operands.h"
#include "codegen/passes/passes.h"
#include "codegen/passes/rewrite.h"

namespace tegula::codegen {

using ir::Opcode;
using ir::Value;

namespace {

/// Whether a loop's `body` has no product left to stage anything for, and takes words apart, as one row's product does.
bool unpacks_for_itself(const ir::Kernel& kernel, const Facts& facts, const ir::Region& body) {
  const auto unpacks = [&](const ir::Op& op) {
    return op.code == Opcode::shift_right && kernel.type(op.result()).dtype == uint32 &&
           facts.defined_by(op.operands[0], Opcode::broadcast) != nullptr && !facts.is_free(op.operands[0]);
  };
  return std::ranges::count(body.ops, Opcode::dot, &ir::Op::code) == 0 && std::ranges::any_of(body.ops, unpacks);
}

}  // namespace

void stage_packed_loads(ir::Kernel& kernel, const ThreadBlock& block, const Target& target) {
  const Facts facts(kernel);
  // Bytes that are only widened for multiply-adds are loaded ahead as any other such operand is.
  std::set<Value> only_widened;
  ir::walk(kernel.body, [&](const ir::Op& op) {
    if (op.code != Opcode::dot || block.unit_for(kernel, op) != MatrixUnit::none) return;
    for (const int operand : {0, 1}) {
      const ir::Op* stage = facts.defined_by(facts.untransposed(op.operands[operand]), Opcode::stage);
      if (stage != nullptr && facts.widened_load(stage->operands[0]) != nullptr) only_widened.insert(stage->result());
    }
  });
  const std::set<Value> in_registers = dequantised_in_registers(kernel, facts, block);
  std::set<Value> packed;
  ir::walk(kernel.body, [&](const ir::Op& loop) {
    if (!is_loop(loop.code)) return;
    const ir::Region& body = loop.regions.back();
    const bool streams = target.async_copy && kernel.hints.stages > 1 && unpacks_for_itself(kernel, facts, body);
    for (const ir::Op& op : body.ops) {
      if (streams && op.code == Opcode::load && kernel.type(op.result()).shape.size() == 2) packed.insert(op.result());
      const bool takes_operand = op.code == Opcode::stage
                                     ? !only_widened.contains(op.result())
                                     : op.code == Opcode::dot && in_registers.contains(op.result());
      if (!takes_operand) continue;
      for (const Value load : packed_loads(kernel, facts, body, op.operands[0])) packed.insert(load);
    }
  });
  if (!packed.empty()) route_through_shared_memory(kernel, packed);
}

}  // namespace tegula::codegen
