//   for (...) {                        acc = accumulator(initial)
//     a = await; b = await             for (...), with last_a and last_b at first no_slot {
//     acc = dot(a, b, acc)      =>       a = await; b = await
//     release a, b                       start_dot(a, b, acc); await_dots {1}
//   }                                    release last_a, last_b
//                                      }
//                                      await_dots(acc) {0}; release last_a, last_b
#include <algorithm>
#include <set>
#include <utility>

#include "codegen/passes/passes.h"
#include "codegen/passes/rewrite.h"
#include "core/text.h"

namespace tegula::codegen {
namespace {

using ir::Opcode;
using ir::Value;

class Overlapper {
 public:
  Overlapper(ir::Kernel& kernel, const ThreadBlock& block, Rings& rings)
      : kernel_(kernel), original_(kernel), facts_(original_), block_(block), rings_(rings) {}

  void run(Remarks& remarks) {
    rewrite(kernel_, kernel_.body, [&](Rewriter& out, ir::Op& op) {
      const ir::Op* dot = is_loop(op.code) ? first_warpgroup_dot(op.regions.back()) : nullptr;
      if (dot == nullptr) return out.keep(std::move(op));
      const std::string_view why = obstacle(op);
      remarks.push_back({dot->location,
                         why.empty() ? "the product runs on into the next step"
                                     : str("the overlap of this product with other work, since ", why),
                         !why.empty()});
      why.empty() ? overlap(out, op) : out.keep(std::move(op));
    });
  }

 private:
  bool is_by_warpgroup(const ir::Op& dot) const { return block_.unit_for(original_, dot) == MatrixUnit::warpgroup; }

  /// Of those that are not in an inner loop.
  const ir::Op* first_warpgroup_dot(const ir::Region& region) const {
    for (const ir::Op& op : region.ops) {
      if (op.code == Opcode::dot && is_by_warpgroup(op)) return &op;
      for (const ir::Region& branch : std::span(op.regions).first(op.code == Opcode::if_ ? 2 : 0)) {
        if (const ir::Op* dot = first_warpgroup_dot(branch)) return dot;
      }
    }
    return nullptr;
  }

  std::string_view obstacle(const ir::Op& loop) const {
    const std::vector<ir::Op>& ops = loop.regions.back().ops;
    for (const ir::Op& op : ops) {
      if (op.code != Opcode::dot) continue;
      if (!is_by_warpgroup(op)) return "another product of the loop is not a warpgroup's";
      if (!facts_.carried_accumulator(loop, op)) return "the loop does more with a product than accumulate it";
      if (!facts_.is_shared(op.operands[0])) return "a left operand is in registers";
      if (block_.instruction_for(original_, op)->most_terms > 0) return "its narrow accumulator is added to a wide one";
    }
    for (const ir::Region& region : loop.regions) {
      for (const ir::Op& op : region.ops) {
        if (!op.regions.empty() && !is_repeatable(kernel_, op)) return "the loop holds a branch, a loop or a reduction";
        if (op.code == Opcode::await && !rings_.at(op.text).can_hold_a_slot()) return "the producer does not run ahead";
        if (op.code == Opcode::dot && &region.ops != &ops) return "the loop's condition has a product";
      }
    }
    // Without a producer a multiprocessor has room for several blocks, which overlap each other.
    return std::ranges::count(ops, Opcode::await, &ir::Op::code) == 0 ? "the producer brings no operand" : "";
  }

  void overlap(Rewriter& out, ir::Op& loop) {
    ir::Region& body = loop.regions.back();
    ir::Op finish{.code = Opcode::await_dots, .attributes = {0}, .location = loop.location};
    std::vector<ir::Op> last_slots;
    std::vector<ir::Op> stored;  // The awaits of the tiles that have been staged, and not read yet.
    std::set<Value> operands;
    // After it has started a product, a step waits only for the same one of the step before.
    const std::int64_t dots = std::ranges::count(body.ops, Opcode::dot, &ir::Op::code);
    bool is_alone = false;  // No earlier product is under way.
    for (ir::Op& op : std::exchange(body.ops, {})) {
      Rewriter inside(kernel_, body.ops, op.location);
      if (std::ranges::any_of(stored, [&](const ir::Op& await) { return facts_.reads(op, await.result()); })) {
        // The barrier that shows each thread the new tiles then also tells it that the other slots are free.
        inside.command(Opcode::await_dots, {}, {0});
        for (ir::Op& await : std::exchange(stored, {})) inside.keep(std::move(await));
        is_alone = true;
      }
      if (op.code == Opcode::stage) {
        const Value tile = std::exchange(op.results[0], kernel_.new_value(out.type(op.result())));
        op.text = add_ring(rings_, {.type = out.type(tile), .means = Ring::stores, .slots = 2});
        stored.push_back({Opcode::await, op.results, {tile}, {}, {}, op.text, op.location});
        inside.keep(std::move(op));
      } else if (op.code == Opcode::dot) {
        const auto [initial, result] = drop_carried(loop, *facts_.carried_accumulator(loop, op));
        operands.insert({facts_.untransposed(op.operands[0]), facts_.untransposed(op.operands[1])});
        op.code = Opcode::start_dot;
        op.operands[2] = out.make(Opcode::accumulator, out.type(initial), {initial});
        finish.operands.push_back(op.operands[2]);
        finish.results.push_back(result);
        inside.keep(std::move(op));
        if (!std::exchange(is_alone, false)) inside.command(Opcode::await_dots, {}, {dots});
      } else if (op.code == Opcode::release && operands.contains(op.operands[0])) {
        // This step's product still reads its slot, but the last step's is done.
        const Value tile = op.operands[0];
        const Value none = kernel_.new_value(out.type(tile));
        op.operands[0] = kernel_.new_value(out.type(tile));
        out.keep({.code = Opcode::no_slot, .results = {none}, .text = op.text});
        last_slots.push_back({op.code, {add_carried(kernel_, loop, none, op.operands[0], tile)}, {}, {}, {}, op.text});
        inside.keep(std::move(op));
      } else {
        inside.keep(std::move(op));
      }
    }
    out.keep(std::move(loop));
    out.keep(std::move(finish));
    for (ir::Op& release : last_slots) out.keep(std::move(release));
  }

  /// Gives its initial value and its result.
  static std::pair<Value, Value> drop_carried(ir::Op& loop, std::size_t position) {
    const std::ptrdiff_t from_end = std::ssize(loop.results) - static_cast<std::ptrdiff_t>(position);
    const auto take = [&](std::vector<Value>& list) {
      const auto place = list.end() - from_end;
      const Value value = *place;
      list.erase(place);
      return value;
    };
    for (ir::Region& region : loop.regions) {
      take(region.arguments);
      take(region.yields);
    }
    return {take(loop.operands), take(loop.results)};
  }

  ir::Kernel& kernel_;
  const ir::Kernel original_;
  const Facts facts_;
  const ThreadBlock& block_;
  Rings& rings_;
};

}  // namespace

void overlap_steps(ir::Kernel& kernel, const ThreadBlock& block, Rings& rings, Remarks& remarks) {
  if (has_producer(kernel)) Overlapper(kernel, block, rings).run(remarks);
}

}  // namespace tegula::codegen
