// Loops in which one product feeds another, as in attention. Each step's second product is put off until the next
// step's first has been started, so that the threads work on the one's result while the matrix unit makes the other's.
#include <algorithm>

#include "codegen/lower/elements.h"
#include "codegen/lower/lowering.h"
#include "codegen/lower/products.h"
#include "core/bits.h"

namespace tegula::codegen {
namespace {

using ir::Opcode;
using ir::Value;

bool uses(const ir::Op& op, Value value) {
  const auto within = [&](const ir::Region& region) {
    return std::ranges::count(region.yields, value) > 0 ||
           std::ranges::any_of(region.ops, [&](const ir::Op& inner) { return uses(inner, value); });
  };
  return std::ranges::count(op.operands, value) > 0 || std::ranges::any_of(op.regions, within);
}

/// Two warpgroups start their products in turns, so that one has the matrix unit while the other computes.
class Turns {
 public:
  Turns(Emitter& out, Reg warpgroup, int threads) : out_(out), warpgroup_(warpgroup), taken_(threads == pair_threads) {}

  void take() const { meet(Kind::named_barrier, warpgroup_); }
  void pass() const { meet(Kind::named_arrive, out_.compute(Opcode::bit_xor, warpgroup_, 1)); }
  void pass_from(int warpgroup) const {
    out_.if_(out_.compute(Opcode::equal, warpgroup_, warpgroup), [&] { pass(); });
  }

 private:
  static constexpr int pair_threads = 2 * warpgroup_threads;

  void meet(Kind how, Reg whose) const {
    constexpr int first_free_barrier = 2;
    if (taken_) out_.command(how, {out_.compute(Opcode::add, whose, first_free_barrier)}, pair_threads);
  }

  Emitter& out_;
  Reg warpgroup_;
  bool taken_;
};

}  // namespace

std::optional<Lowering::Rotation> Lowering::find_rotation(const ir::Op& loop) const {
  const ir::Region& body = loop.regions[0];
  std::vector<const ir::Op*> dots;
  std::vector<Value> awaited;
  bool suits = true;
  ir::walk(body, [&](const ir::Op& op) {
    if (op.code == Opcode::dot) dots.push_back(&op);
    if (op.code == Opcode::await) awaited.push_back(op.result());
    if (op.code == Opcode::fetch) suits &= is_bulk_fetch(op) && rings_.at(op.text).slots > 1;
    suits &= op.code != Opcode::stage && op.code != Opcode::atomic;
  });
  if (!suits || dots.size() != 2 || awaited.size() != 2) return {};

  // The producer brings each product's right operand, for that product alone.
  for (std::size_t i = 0; i < dots.size(); ++i) {
    const Value right = dots[i]->operands[1];
    if (std::ranges::count(body.ops, dots[i]->results, &ir::Op::results) != 1 ||
        block_.unit_for(kernel_, *dots[i]) != MatrixUnit::warpgroup || !is_half(type(right).dtype) ||
        facts_.untransposed(right) != awaited[i] || facts_.uses(right) != 1 || facts_.uses(awaited[i]) != 1) {
      return {};
    }
  }
  const ir::Op& second = *dots[1];
  const std::size_t accumulator = std::ranges::find(body.yields, second.result()) - body.yields.begin();
  if (accumulator == body.yields.size() || facts_.uses(second.result()) != 1 ||
      !facts_.follows_dot(second.operands[0]) || facts_.constant(dots[0]->operands[2]) != 0 ||
      !find_shared(dots[0]->operands[0]) ||
      layouts_[loop.results[accumulator].id] != block_.accumulator_layout(kernel_, second) ||
      std::any_of(body.ops.data(), dots[0] + 1,
                  [&](const ir::Op& op) { return uses(op, body.arguments[1 + accumulator]); })) {
    return {};
  }
  return Rotation{dots[0], &second, accumulator};
}

void Lowering::lower_rotated(const ir::Op& loop, const Rotation& rotation) {
  const ir::Region& body = loop.regions[0];
  const ir::Op& second = *rotation.second;
  const std::vector<Carrier> carriers = open_carriers(loop, std::span(loop.operands).subspan(3));
  const Turns turns(out_, warpgroup_, block_.threads);

  // What the second product needs in order to start a step late.
  const Value accumulator = body.arguments[1 + rotation.accumulator];
  const ir::Op& await = *facts_.definition(facts_.untransposed(second.operands[1]));
  const ir::Op& fetch = *facts_.definition(await.operands[0]);
  const Regs& accumulators = carriers[rotation.accumulator].variables;
  const int left_count = block_.operand_layout(kernel_, second, 0).register_count();
  Regs left(left_count / 2);
  for (Reg& word : left) word = out_.variable(out_.constant(0, uint32));
  const Reg right_slot = out_.variable(out_.constant(0));
  const Reg right_barrier = out_.variable(out_.constant(0));
  accumulators_in_flight_[accumulator] = accumulators_in_flight_[second.result()] = accumulators;

  const auto read_all = [&](Regs variables) {
    for (Reg& variable : variables) variable = out_.read(variable);
    return variables;
  };
  const auto assign_all = [&](const Regs& variables, const Regs& values) {
    for (std::size_t i = 0; i < variables.size(); ++i) out_.assign(variables[i], values[i]);
  };
  const auto start_second = [&] {
    Product product = describe_product(second);
    product.a = Fragment{product.a_layout, from_words(out_, read_all(left), product.dtype, left_count)};
    product.b.slot = out_.read(right_slot);
    product.accumulator.regs = accumulators;
    start_warpgroup_product(out_, memory_, product, warpgroup_, true);
  };
  const auto finish_second = [&] {
    wait_for_warpgroup(out_, 0);
    pin(out_, accumulators);
    BulkRing::give_back(out_, out_.read(right_barrier));
  };
  const auto put_off_second = [&] {
    const Product product = describe_product(second);
    assign_all(accumulators, get(second.operands[2], product.accumulator.layout).regs);
    assign_all(left, to_words(out_, get(second.operands[0], product.a_layout).regs, product.dtype));
    out_.assign(right_slot, product.b.slot);
    out_.assign(right_barrier, slots_taken_.at(await.result()));
  };
  const auto multiply_first = [&](bool with_second) {
    const ir::Op& first = *rotation.first;
    Product product = describe_product(first);
    for (int i = 0; i < product.accumulator.layout.register_count(); ++i) {
      product.accumulator.regs.push_back(out_.effect({Kind::variable}, 1, product.instruction->accumulator)[0]);
    }
    if (with_second) pin(out_, accumulators);
    turns.take();
    start_warpgroup_product(out_, memory_, product, warpgroup_, false);
    if (with_second) start_second();
    turns.pass();
    wait_for_warpgroup(out_, with_second ? 1 : 0);
    pin(out_, product.accumulator.regs);
    release(facts_.untransposed(first.operands[1]));
    set(first.result(), {product.accumulator.layout, read_all(product.accumulator.regs)});
  };

  const auto step = [&](bool follows_another) {
    in_scope(loop, [&] {
      read_carriers(carriers, std::span(body.arguments).subspan(1));
      bool accumulator_is_ready = false;
      for (const ir::Op& op : body.ops) {
        if (!accumulator_is_ready && (uses(op, accumulator) || &op == &second)) {
          // The wait for the operand is a loop, above which ptxas does not move the wait for the product.
          lower(fetch);
          lower(await);
          if (follows_another) finish_second();
          set(accumulator, {layouts_[accumulator.id], read_all(accumulators)});
          accumulator_is_ready = true;
        }
        if (&op == rotation.first) {
          multiply_first(follows_another);
        } else if (&op == &second) {
          put_off_second();
        } else if (&op != &fetch && &op != &await) {
          lower(op);
        }
      }
      assign_carriers(carriers, body.yields);
    });
  };
  const auto first_step = [&] {
    turns.pass_from(1);
    step(false);
  };
  const auto after_last_step = [&] {
    turns.take();
    turns.pass_from(0);
    start_second();
    finish_second();
  };
  memory_.cross_edge();
  count(loop, [&] { step(true); }, first_step, after_last_step);
  accumulators_in_flight_.clear();
  read_carriers(carriers, loop.results);
}

}  // namespace tegula::codegen
