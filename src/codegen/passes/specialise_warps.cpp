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

}  // namespace

void specialise_warps(ir::Kernel& kernel, const Rings& rings) {
  if (std::ranges::none_of(rings, [](const auto& named) { return named.second.is_produced(); })) return;
  const auto is_produced = [&](const ir::Op& op, Opcode code) {
    return op.code == code && rings.at(op.text).is_produced();
  };

  // The producer starts as a copy of the kernel whose only effects are its fetches. What they do not need is dead code.
  ir::Op producer{.code = Opcode::producer, .regions = {Cloner(kernel).clone(kernel.body)}};
  erase_ops(producer.regions[0],
            [&](const ir::Op& op) { return !ir::effects(op.code).removable() && !is_produced(op, Opcode::fetch); });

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
