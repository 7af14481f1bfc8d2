// While the launch before still runs, a block may not read memory, but it may ask the L2 cache for what it will read
// first. That cache is coherent, so nothing that is written in the meantime is missed.
#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "codegen/concurrency.h"
#include "codegen/passes/passes.h"
#include "codegen/passes/rewrite.h"

namespace tegula::codegen {
namespace {

using ir::Opcode;
using ir::Value;

/// Follows a kernel into the first step of its first loop.
class Prefetcher {
 public:
  Prefetcher(ir::Kernel& kernel, const Facts& facts) : facts_(facts), copy_(kernel) {}

  ir::Region run(const ir::Region& region) && {
    visit(region);
    return std::move(prologue_);
  }

 private:
  void visit(const ir::Region& region) {
    const auto is_known = [&](Value value) { return varies_.contains(value); };
    for (const ir::Op& op : region.ops) {
      if (op.code == Opcode::for_ && is_known(op.operands[0])) {
        const Value counter = op.regions[0].arguments[0];
        copy_.map(counter, copy_[op.operands[0]]);
        varies_[counter] = varies_[op.operands[0]];
        return visit(op.regions[0]);
      }
      if (!op.regions.empty() || op.results.size() != 1 || !std::ranges::all_of(op.operands, is_known)) continue;
      const bool varies = op.code == Opcode::block_id ||
                          std::ranges::any_of(op.operands, [&](Value operand) { return varies_[operand]; });
      if (op.code == Opcode::load || op.code == Opcode::fetch) {
        // What all blocks read was most likely just written, and is in the cache.
        if (!varies) continue;
        // Each request holds its thread up, so a ring asks only for its first tile.
        if (op.code == Opcode::fetch && !rings_.insert(op.text).second) continue;
        ir::Op& prefetch = prologue_.ops.emplace_back(copy_.clone(op));
        prefetch.code = Opcode::prefetch;
        prefetch.text.clear();
      } else if (facts_.is_free(op.result()) && facts_.is_independent(op.result())) {
        prologue_.ops.push_back(copy_.clone(op));
        varies_[op.result()] = varies;
      }
    }
  }

  const Facts& facts_;
  Cloner copy_;
  ir::Region prologue_;
  std::set<std::string> rings_;
  std::map<Value, bool> varies_;  // The values that follow from the arguments alone: whether they differ by block.
};

}  // namespace

void prefetch_loads(ir::Kernel& kernel, const ThreadBlock& block, const Target& target) {
  if (!kernel.hints.prefetch || !target.early_launch || has_producer(kernel)) return;
  const Facts facts(kernel);
  if (draws_tickets(kernel, facts, target)) return;
  // Only the first blocks find room beside that launch. For later ones, asking twice costs more than it gains.
  constexpr int threads_a_unit = 512;
  ir::Op prologue{.code = Opcode::prologue,
                  .attributes = {target.compute_units * threads_a_unit / block.threads},
                  .regions = {Prefetcher(kernel, facts).run(kernel.body)}};
  kernel.body.ops.insert(kernel.body.ops.begin(), std::move(prologue));
}

}  // namespace tegula::codegen
