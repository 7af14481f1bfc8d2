#include <algorithm>
#include <set>
#include <utility>

#include "codegen/passes/passes.h"
#include "codegen/passes/rewrite.h"
#include "core/bits.h"

namespace tegula::codegen {
namespace {

using ir::Opcode;
using ir::Value;

/// Adds the loads that `stage` dequantises: some hold integers or bytes, and together they are smaller than its tile.
void find_packed(const ir::Kernel& kernel, const Facts& facts, const ir::Region& region, const ir::Op& stage,
                 std::set<Value>& packed) {
  std::vector<Value> loads = facts.loads_behind(stage.operands[0], region);
  std::int64_t bytes = 0;
  for (const Value load : loads) bytes += bytes_of(kernel.type(load));
  const auto holds_codes = [&](Value load) {
    const Dtype dtype = kernel.type(load).dtype;
    return is_integer(dtype) || is_float8(dtype);
  };
  if (bytes < bytes_of(kernel.type(stage.result())) && std::ranges::any_of(loads, holds_codes)) {
    packed.insert(loads.begin(), loads.end());
  }
}

}  // namespace

void stage_packed_loads(ir::Kernel& kernel, const ThreadBlock& block) {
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
  std::set<Value> packed;
  ir::walk(kernel.body, [&](const ir::Op& loop) {
    if (!is_loop(loop.code)) return;
    const ir::Region& body = loop.regions.back();
    for (const ir::Op& op : body.ops) {
      if (op.code == Opcode::stage && !only_widened.contains(op.result())) find_packed(kernel, facts, body, op, packed);
    }
  });
  if (!packed.empty()) route_through_shared_memory(kernel, packed);
}

}  // namespace tegula::codegen
