//   for (...) {                        acc = accumulator(initial)
//     a = await; b = await             for (...), with last_a and last_b at first no_slot {
//     acc = dot(a, b, acc)      =>       a = await; b = await
//     release a, b                       start_dot(a, b, acc); await_dots {1}
//   }                                    release last_a, last_b
//                                      }
//                                      await_dots(acc) {0}; release last_a, last_b
#include <algorithm>
#include <utility>

#include "codegen/passes/passes.h"
#include "codegen/passes/rewrite.h"

namespace tegula::codegen {
namespace {

using ir::Opcode;
using ir::Value;

class Overlapper {
 public:
  Overlapper(ir::Kernel& kernel, const ThreadBlock& block, const Rings& rings)
      : kernel_(kernel), original_(kernel), facts_(original_), block_(block), rings_(rings) {}

  void run() {
    rewrite(kernel_, kernel_.body, [&](Rewriter& out, ir::Op& op) {
      if (op.code == Opcode::for_ && suits(op)) return overlap(out, op);
      out.keep(std::move(op));
    });
  }

 private:
  /// Nothing else may touch the accumulators, and the producer alone may write the operands.
  bool suits(const ir::Op& loop) const {
    const auto is_awaited = [&](Value operand) {
      return facts_.defined_by(facts_.untransposed(operand), Opcode::await) != nullptr;
    };
    bool multiplies = false;
    for (const ir::Op& op : loop.regions[0].ops) {
      if (!op.regions.empty() || op.code == Opcode::stage || op.code == Opcode::start_dot) return false;
      if (op.code == Opcode::await && !rings_.at(op.text).can_hold_a_slot()) return false;
      if (op.code != Opcode::dot) continue;
      if (!facts_.carried_accumulator(loop, op) || !std::ranges::all_of(std::span(op.operands).first(2), is_awaited) ||
          block_.unit_for(original_, op) != MatrixUnit::warpgroup ||
          block_.instruction_for(original_, op)->most_terms > 0) {
        return false;
      }
      multiplies = true;
    }
    return multiplies;
  }

  void overlap(Rewriter& out, ir::Op& loop) {
    ir::Region& body = loop.regions[0];
    ir::Op finish{.code = Opcode::await_dots, .attributes = {0}, .location = loop.location};
    std::vector<Value> last_slots;
    for (ir::Op& op : std::exchange(body.ops, {})) {
      Rewriter inside(kernel_, body.ops, op.location);
      if (op.code == Opcode::dot) {
        const auto [initial, result] = drop_carried(loop, *facts_.carried_accumulator(loop, op));
        op.code = Opcode::start_dot;
        op.operands[2] = out.make(Opcode::accumulator, out.type(initial), {initial});
        finish.operands.push_back(op.operands[2]);
        finish.results.push_back(result);
        inside.keep(std::move(op));
        inside.command(Opcode::await_dots, {}, {1});
      } else if (op.code == Opcode::release) {
        // This step's product still reads its slot, but the last step's is done.
        const Value tile = op.operands[0];
        const Value none = kernel_.new_value(out.type(tile));
        const Value held = kernel_.new_value(out.type(tile));
        out.keep({.code = Opcode::no_slot, .results = {none}, .text = facts_.definition(tile)->text});
        last_slots.push_back(add_carried(kernel_, loop, none, held, tile));
        inside.command(Opcode::release, {held});
      } else {
        inside.keep(std::move(op));
      }
    }
    out.keep(std::move(loop));
    out.keep(std::move(finish));
    for (const Value tile : last_slots) out.command(Opcode::release, {tile});
  }

  /// Gives its initial value and its result.
  static std::pair<Value, Value> drop_carried(ir::Op& loop, std::size_t position) {
    const auto take = [&](std::vector<Value>& list, std::ptrdiff_t first) {
      const auto place = list.begin() + first + static_cast<std::ptrdiff_t>(position);
      const Value value = *place;
      list.erase(place);
      return value;
    };
    take(loop.regions[0].arguments, 1);
    take(loop.regions[0].yields, 0);
    return {take(loop.operands, 3), take(loop.results, 0)};
  }

  ir::Kernel& kernel_;
  const ir::Kernel original_;
  const Facts facts_;
  const ThreadBlock& block_;
  const Rings& rings_;
};

}  // namespace

void overlap_steps(ir::Kernel& kernel, const ThreadBlock& block, const Rings& rings) {
  if (!has_producer(kernel)) return;
  Overlapper(kernel, block, rings).run();
}

}  // namespace tegula::codegen
