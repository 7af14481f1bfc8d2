// While the launch before still runs, a block may not read memory, but it may ask the L2 cache for what it will read
// first. That cache is coherent, so nothing that is written in the meantime is missed.
#include <algorithm>
#include <map>

#include "codegen/lower/lowering.h"

namespace tegula::codegen {

using ir::Opcode;
using ir::Value;

void Lowering::prefetch_first_loads() {
  block_index_ = out_.value({Kind::block_index}, int32);
  scopes_.assign(1, {});
  // Only the first blocks find room beside that launch. For later ones, asking twice costs more than it gains.
  constexpr int threads_a_unit = 512;
  const Reg early = out_.constant(target_.compute_units * threads_a_unit / block_.threads);
  out_.if_(is_below(block_index_, early), [&] {
    std::map<Value, bool> by_block;
    prefetch(kernel_.body, by_block);
  });
}

void Lowering::prefetch(const ir::Region& region, std::map<Value, bool>& by_block) {
  const auto is_known = [&](Value value) { return by_block.contains(value); };
  for (const ir::Op& op : region.ops) {
    if (op.code == Opcode::for_ && is_known(op.operands[0])) {
      const Value counter = op.regions[0].arguments[0];
      set(counter, {layouts_[counter.id], {scalar(op.operands[0])}});
      by_block[counter] = by_block[op.operands[0]];
      return prefetch(op.regions[0], by_block);
    }
    if (!op.regions.empty() || op.results.size() != 1 || !std::ranges::all_of(op.operands, is_known)) continue;
    const bool varies = op.code == Opcode::block_id ||
                        std::ranges::any_of(op.operands, [&](Value operand) { return by_block[operand]; });
    if (op.code == Opcode::load || op.code == Opcode::fetch) {
      // What all blocks read was most likely just written, and is in the cache.
      if (varies) prefetch(op);
    } else if (facts_.is_free(op.result()) && facts_.is_independent(op.result())) {
      lower(op);
      by_block[op.result()] = varies;
    }
  }
}

void Lowering::prefetch(const ir::Op& load) {
  check_registers(load);
  const ir::Access access = ir::Access::of(load);
  const ir::Type& tile = type(load.result());
  for (const Transfer& transfer : plan_transfers(access, tile, access_layout(access, tile, facts_, block_))) {
    out_.if_(transfer.guard, [&] { out_.command(Kind::prefetch, {address_of(transfer, access, tile.dtype)}); });
  }
}

}  // namespace tegula::codegen
