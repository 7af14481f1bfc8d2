#include <algorithm>
#include <map>
#include <utility>

#include "codegen/passes/passes.h"
#include "codegen/passes/rewrite.h"
#include "lang/dead_code.h"

namespace tegula::codegen {
namespace {

using ir::Opcode;
using ir::Value;

void erase_ops(ir::Region& region, const std::function<bool(const ir::Op&)>& unwanted) {
  std::erase_if(region.ops, unwanted);
  for (ir::Op& op : region.ops) {
    for (ir::Region& inner : op.regions) erase_ops(inner, unwanted);
  }
}

/// Each slot is released after the last operation of its own region that reads it.
void add_releases(const Facts& facts, const ir::Region& original, ir::Region& region) {
  std::map<Value, const ir::Op*> last_uses;
  for (const ir::Op& op : original.ops) {
    if (op.code == Opcode::await && op.operands.empty()) last_uses[op.result()] = &op;
    for (auto& [tile, last] : last_uses) {
      if (facts.reads(op, tile)) last = &op;
    }
  }
  auto source = original.ops.begin();
  for (ir::Op& op : std::exchange(region.ops, {})) {
    for (std::size_t i = 0; i < op.regions.size(); ++i) add_releases(facts, source->regions[i], op.regions[i]);
    region.ops.push_back(std::move(op));
    for (const auto& [tile, last] : last_uses) {
      if (last != &*source) continue;
      region.ops.push_back({Opcode::release, {tile}, {}, {}, {}, facts.definition(tile)->text, last->location});
    }
    ++source;
  }
}

/// The tiles that are loaded after the last loop, such as a residual, would keep the matrix unit waiting for memory.
/// The producer gets there some steps earlier, and asks the cache for them. `copy` is its copy of the kernel's body.
void prefetch_epilogue(const ir::Kernel& kernel, ir::Region& copy) {
  const Facts facts(kernel);
  const std::vector<ir::Op>& ops = kernel.body.ops;
  const auto last_loop = std::ranges::find_if(ops.rbegin(), ops.rend(), is_loop, &ir::Op::code);
  if (last_loop == ops.rend()) return;
  for (auto load = last_loop.base(); load != ops.end(); ++load) {
    if (load->code != Opcode::load) continue;
    const ir::Access access = ir::Access::of(*load);
    const auto& [dtype, shape] = kernel.type(load->result());
    const bool suits = shape.size() == 2 && shape[0] >= 8 && shape[0] <= 256 && shape[1] * itemsize(dtype) >= 32 &&
                       facts.suits_tensor_map(access) && facts.aligned_run(access, dtype) * itemsize(dtype) == 16;
    if (suits && std::ranges::all_of(load->operands, [&](Value operand) { return facts.is_independent(operand); }))
      copy.ops[load - ops.begin()].code = Opcode::prefetch;
  }
}

}  // namespace

void specialise_warps(ir::Kernel& kernel, const Rings& rings) {
  if (std::ranges::none_of(rings, [](const auto& named) { return named.second.is_produced(); })) return;
  const auto is_produced = [&](const ir::Op& op, Opcode code) {
    return op.code == code && rings.at(op.text).is_produced();
  };

  // The producer starts as a copy of the kernel whose only effects are its fetches. What they do not need is dead code.
  ir::Op producer{.code = Opcode::producer, .regions = {Cloner(kernel).clone(kernel.body)}};
  prefetch_epilogue(kernel, producer.regions[0]);
  erase_ops(producer.regions[0], [&](const ir::Op& op) {
    return !ir::effects(op.code).removable() && !is_produced(op, Opcode::fetch) && op.code != Opcode::prefetch;
  });

  erase_ops(kernel.body, [&](const ir::Op& op) { return is_produced(op, Opcode::fetch); });
  ir::walk_mutable(kernel.body, [&](ir::Op& op) {
    if (is_produced(op, Opcode::await)) op.operands.clear();
  });
  kernel.body.ops.insert(kernel.body.ops.begin(), std::move(producer));
  ir::drop_dead_code(kernel);

  const ir::Kernel original = kernel;
  add_releases(Facts(original), original.body, kernel.body);
}

}  // namespace tegula::codegen
