//   s = dot(q, k, 0)            start_dot(q, k, 0)
//   t = dot(g, v, 0)            start_dot(g, v, 0)
//   p = maths(s)         =>     s = await_dots {1}; p = maths(s)
//   d = maths(p, t)             t = await_dots {0}; release v; d = maths(p, t)
//   acc = dot(d, k, acc)        start_dot(d, k, accumulator(acc)); acc = await_dots {0}; release k
//
// Two warpgroups take turns, so that one multiplies while the other does its maths.
// Nothing runs on into the next step: with a left operand in registers, ptxas would serialise all the products.
#include <algorithm>
#include <optional>
#include <utility>

#include "codegen/passes/passes.h"
#include "codegen/passes/rewrite.h"
#include "codegen/thread_ir.h"

namespace tegula::codegen {
namespace {

using ir::Opcode;
using ir::Value;

bool is_dot(const ir::Op& op) { return op.code == Opcode::dot; }

/// Whether all the products of `loop` could be under way while its threads do something else.
bool suits(const ir::Kernel& kernel, const Facts& facts, const ThreadBlock& block, const ir::Op& loop) {
  const std::vector<ir::Op>& ops = loop.regions.back().ops;
  std::ptrdiff_t products = 0;
  bool possible = true, only_accumulates = true;
  for (const ir::Region& region : loop.regions) {
    ir::walk(region, [&](const ir::Op& op) {
      possible &= op.code != Opcode::stage && op.code != Opcode::start_dot;
      if (!is_dot(op)) return;
      ++products;
      const MatrixInstruction* mma = block.instruction_for(kernel, op);
      possible &= mma != nullptr && mma->scope == MatrixUnit::warpgroup && mma->most_terms == 0;
      only_accumulates &= facts.carried_accumulator(loop, op).has_value();
    });
  }
  return possible && !only_accumulates && products > 1 && products == std::ranges::count_if(ops, is_dot);
}

/// Emits the operations of a step, and the waits between them.
class Deferrer {
 public:
  Deferrer(const Facts& facts, Rewriter out) : facts_(facts), out_(out) {}

  void emit(const ir::Op& op) {
    if (op.code == Opcode::release) {
      // A slot stays taken for as long as a product reads it.
      const auto end = through_last([&](const Running& it) { return facts_.reads(*it.dot, op.operands[0]); });
      return end == running_.begin() ? out_.keep(op) : end[-1].releases.push_back(op);
    }
    await(through_last([&](const Running& it) { return facts_.reads(op, it.dot->result()) && !continues(op, it); }));
    is_dot(op) ? start(op) : out_.keep(op);
  }

  void finish() { await(running_.end()); }

 private:
  struct Running {
    const ir::Op* dot;
    std::optional<Value> accumulator;  ///< Until another product adds to it.
    std::vector<ir::Op> releases;
  };
  using End = std::vector<Running>::iterator;

  /// Products end in the order in which they started, so a wait for one is for all before it.
  End through_last(const std::function<bool(const Running&)>& is_wanted) {
    return std::find_if(running_.rbegin(), running_.rend(), is_wanted).base();
  }

  bool continues(const ir::Op& op, const Running& product) const {
    return is_dot(op) && op.operands[2] == product.dot->result() && facts_.uses(op.operands[2]) == 1;
  }

  void start(const ir::Op& dot) {
    const ir::Type type = out_.type(dot.result());
    std::vector<Value> operands = dot.operands;
    if (const auto end = through_last([&](const Running& it) { return continues(dot, it); }); end != running_.begin()) {
      operands[2] = *std::exchange(end[-1].accumulator, std::nullopt);
    } else if (facts_.constant(operands[2]) != 0) {
      operands[2] = out_.make(Opcode::accumulator, type, {operands[2]});
    }
    running_.push_back({&dot, out_.make(Opcode::start_dot, type, operands, dot.attributes)});
  }

  void await(End end) {
    const std::span<Running> ended(running_.begin(), end);
    if (ended.empty()) return;
    ir::Op wait{.code = Opcode::await_dots, .attributes = {running_.end() - end}, .location = ended[0].dot->location};
    for (const Running& product : ended) {
      if (!product.accumulator) continue;
      wait.operands.push_back(*product.accumulator);
      wait.results.push_back(product.dot->result());
    }
    out_.keep(std::move(wait));
    for (Running& product : ended) {
      for (ir::Op& release : product.releases) out_.keep(std::move(release));
    }
    running_.erase(running_.begin(), end);
  }

  const Facts& facts_;
  Rewriter out_;
  std::vector<Running> running_;
};

/// The products between which a warpgroup leaves the matrix unit to the other, while it works on their results.
struct Maths {
  const ir::Op *after, *before;
};

/// A turn lasts from a step's last product to the next step's first ones, whose operands are all in shared memory.
std::optional<Maths> find_maths(const Facts& facts, const Rings& rings, const std::vector<ir::Op>& ops) {
  std::vector<const ir::Op*> early, late;
  for (const ir::Op& op : ops) {
    // The other warpgroup cannot release its slot before it has had its turn.
    if (op.code == Opcode::await && !rings.at(op.text).can_hold_a_slot()) return {};
    if (is_dot(op)) (late.empty() && facts.is_shared(op.operands[0]) ? early : late).push_back(&op);
  }
  if (early.empty() || late.empty()) return {};
  const auto is_part_of_last = [&](const ir::Op* dot) { return dot->operands[0] == late.back()->operands[0]; };
  return Maths{early.back(), *std::ranges::find_if(late, is_part_of_last)};
}

}  // namespace

void defer_waits(ir::Kernel& kernel, const ThreadBlock& block, const Rings& rings, Remarks& remarks) {
  if (!has_producer(kernel)) return;
  const ir::Kernel original = kernel;
  const Facts facts(original);
  rewrite(kernel, kernel.body, [&](Rewriter& out, ir::Op& op) {
    const ir::Op* loop = is_loop(op.code) && !op.results.empty() ? facts.definition(op.result()) : nullptr;
    if (loop == nullptr || !suits(original, facts, block, *loop)) return out.keep(std::move(op));
    const std::vector<ir::Op>& ops = loop->regions.back().ops;
    const auto maths = block.threads == 2 * warpgroup_threads ? find_maths(facts, rings, ops) : std::nullopt;
    op.regions.back().ops.clear();
    Rewriter inside(kernel, op.regions.back().ops, op.location);
    Deferrer deferrer(facts, inside);
    for (const ir::Op& each : ops) {
      if (maths && &each == maths->before) inside.command(Opcode::take_turn);
      deferrer.emit(each);
      if (maths && &each == maths->after) inside.command(Opcode::pass_turn);
    }
    deferrer.finish();

    if (maths) {
      out.command(Opcode::pass_turn, {}, {1});
      out.command(Opcode::take_turn);
    }
    out.keep(std::move(op));
    if (maths) out.command(Opcode::pass_turn, {}, {0});
    remarks.push_back({std::ranges::find_if(ops, is_dot)->location, "each product runs on until its result is needed"});
  });
}

}  // namespace tegula::codegen
