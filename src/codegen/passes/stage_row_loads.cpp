#include <set>
#include <utility>

#include "codegen/passes/passes.h"
#include "codegen/passes/rewrite.h"

namespace tegula::codegen {
namespace {

using ir::Opcode;
using ir::Value;

/// Whether `load` is of one row, which the producer can fetch by TMA.
bool suits_producer(const ir::Kernel& kernel, const Facts& facts, const ir::Op& load) {
  const ir::Type& type = kernel.type(load.result());
  const ir::Access access = ir::Access::of(load);
  return is_plain_row(type) && facts.is_independent(load.result()) && facts.suits_tensor_map(access) &&
         facts.aligned_run(access, type.dtype) * itemsize(type.dtype) == 16;
}

}  // namespace

void stage_row_loads(ir::Kernel& kernel, const ThreadBlock& block, const Target& target) {
  if (!target.bulk_copy) return;
  const Facts facts(kernel);
  std::set<Value> rows;
  ir::walk(kernel.body, [&](const ir::Op& loop) {
    if (!is_loop(loop.code)) return;
    const ir::Region& body = loop.regions.back();
    for (const ir::Op& op : body.ops) {
      if (op.code != Opcode::dot || block.unit_for(kernel, op) != MatrixUnit::warpgroup) continue;
      for (const Value row : facts.loads_behind(op.operands[0], body)) {
        if (suits_producer(kernel, facts, *facts.definition(row))) rows.insert(row);
      }
    }
  });
  if (!rows.empty()) route_through_shared_memory(kernel, rows);
}

}  // namespace tegula::codegen
