//   for (...) {                      if (the loop runs at all) {
//     s = dot(q, k, 0)                 the first step, without its second product
//     p, shrink = maths(s)             for (the other steps) {
//     acc = dot(p, v,          =>        start_dot(q, k, 0); start_dot(last p, last v, acc)
//               acc * shrink)            s = await_dots {1}; p, shrink = maths(s)
//   }                                    acc = await_dots {0} * shrink
//                                      }
//                                      the last step's second product
//                                    }
#include <algorithm>
#include <optional>
#include <utility>

#include "codegen/passes/passes.h"
#include "codegen/passes/rewrite.h"
#include "codegen/thread_ir.h"
#include "core/bits.h"

namespace tegula::codegen {
namespace {

using ir::Opcode;
using ir::Value;
using Values = std::vector<Value>;

std::span<const Value> carried_arguments(const ir::Op& loop) {
  return std::span(loop.regions.back().arguments).last(loop.results.size());
}

struct Rotation {
  const ir::Op* loop;
  const ir::Op* first;
  const ir::Op* second;
  std::size_t accumulator;  ///< Which of the loop's values the second product gives.
};

std::optional<Rotation> find_rotation(const ir::Kernel& kernel, const Facts& facts, const ThreadBlock& block,
                                      const Rings& rings, const ir::Op& loop) {
  const ir::Region& body = loop.regions.back();
  const auto is_simple = [&](const ir::Op& op) { return is_repeatable(kernel, op); };
  if (loop.code == Opcode::while_ && !std::ranges::all_of(loop.regions[0].ops, is_simple)) return {};
  std::vector<const ir::Op*> dots;
  Values awaited;
  bool suits = true;
  ir::walk(body, [&](const ir::Op& op) {
    if (op.code == Opcode::dot) dots.push_back(&op);
    if (op.code == Opcode::await) {
      awaited.push_back(op.result());
      suits &= rings.at(op.text).can_hold_a_slot();
    }
    suits &= op.code != Opcode::stage && op.code != Opcode::atomic;
  });
  if (!suits || dots.size() != 2 || awaited.size() != 2) return {};

  // The producer brings each product's right operand, for that product alone.
  for (std::size_t i = 0; i < dots.size(); ++i) {
    const Value right = dots[i]->operands[1];
    if (std::ranges::count(body.ops, dots[i]->results, &ir::Op::results) != 1 ||
        block.unit_for(kernel, *dots[i]) != MatrixUnit::warpgroup || !is_half(kernel.type(right).dtype) ||
        facts.untransposed(right) != awaited[i] || facts.uses(right) != 1 || facts.uses(awaited[i]) != 1) {
      return {};
    }
  }
  const ir::Op& second = *dots[1];
  const std::size_t accumulator = std::ranges::find(body.yields, second.result()) - body.yields.begin();
  if (accumulator == body.yields.size() || !facts.passes_test(loop, accumulator) || facts.uses(second.result()) != 1 ||
      facts.is_shared(second.operands[0]) || facts.constant(dots[0]->operands[2]) != 0 ||
      !facts.is_shared(dots[0]->operands[0]) || std::any_of(body.ops.data(), dots[0] + 1, [&](const ir::Op& op) {
        return facts.reads(op, carried_arguments(loop)[accumulator]);
      })) {
    return {};
  }
  return Rotation{&loop, dots[0], &second, accumulator};
}

/// A step hands on the loop's own values, and after them the two operands of the product that it has put off.
class Rotator {
 public:
  Rotator(ir::Kernel& kernel, const Facts& facts, const ThreadBlock& block, const Rotation& rotation)
      : kernel_(kernel),
        facts_(facts),
        loop_(*rotation.loop),
        body_(loop_.regions.back()),
        first_(*rotation.first),
        second_(*rotation.second),
        await_(*facts.definition(facts.untransposed(second_.operands[1]))),
        is_counted_(loop_.code == Opcode::for_),
        accumulator_(rotation.accumulator),
        takes_turns_(block.threads == 2 * warpgroup_threads) {}

  void emit(Rewriter& out) {
    Values initial(loop_.operands.end() - std::ssize(loop_.results), loop_.operands.end());
    const Value runs = is_counted_ ? has_steps(out) : test(out, initial);
    ir::Region taken;
    Rewriter inside(kernel_, taken.ops, loop_.location);
    pass_turn(inside, {1});
    const Values handed = step(inside, loop_.operands[0], initial);
    ir::Op rest = other_steps(inside, handed);
    taken.yields = rest.results;
    inside.keep(std::move(rest));
    finish(inside, taken.yields);
    out.keep({Opcode::if_, {runs}, loop_.results, {}, {std::move(taken), {.yields = initial}}, {}, loop_.location});
  }

 private:
  Value has_steps(Rewriter& out) const {
    const Value start = loop_.operands[0], stop = loop_.operands[1], stride = loop_.operands[2];
    const Value forward = out.apply(Opcode::less, {out.constant(0, out.type(start).dtype), stride});
    return out.apply(Opcode::bit_and, {forward, out.apply(Opcode::less, {start, stop})});
  }

  /// The condition of a `while_`, which may change `values` too.
  Value test(Rewriter& out, Values& values) const {
    const ir::Region& region = loop_.regions[0];
    Cloner copy(kernel_);
    for (std::size_t i = 0; i < region.arguments.size(); ++i) copy.map(region.arguments[i], values[i]);
    for (const ir::Op& op : region.ops) out.keep(copy.clone(op));
    for (std::size_t i = 0; i < region.arguments.size(); ++i) values[i] = copy[region.yields[1 + i]];
    return copy[region.yields[0]];
  }

  ir::Op other_steps(Rewriter& out, const Values& handed) const {
    const auto like_handed = [&] {
      Values values = handed;
      for (Value& value : values) value = kernel_.new_value(out.type(value));
      return values;
    };
    ir::Op rest{.code = loop_.code, .operands = handed, .results = like_handed(), .location = loop_.location};
    ir::Region body{.arguments = like_handed()};
    const Values values = body.arguments;
    if (is_counted_) {
      const Value stop = loop_.operands[1], stride = loop_.operands[2];
      const Value second =
          out.make(Opcode::assume_multiple, out.type(stop), {out.next_count(loop_.operands[0], stop, stride)},
                   {facts_.multiple(body_.arguments[0])});
      rest.operands.insert(rest.operands.begin(), {second, stop, stride});
      body.arguments.insert(body.arguments.begin(), kernel_.new_value(out.type(stop)));
    } else {
      ir::Region& region = rest.regions.emplace_back();
      region.yields = region.arguments = like_handed();
      Rewriter testing(kernel_, region.ops, loop_.location);
      const Value goes_on = test(testing, region.yields);
      region.yields.insert(region.yields.begin(), goes_on);
    }
    Rewriter within(kernel_, body.ops, loop_.location);
    body.yields = step(within, body.arguments[0], values);
    rest.regions.push_back(std::move(body));
    return rest;
  }

  /// Two warpgroups start their products in turns, so that one has the matrix unit while the other computes.
  void take_turn(Rewriter& out) const {
    if (takes_turns_) out.command(Opcode::take_turn);
  }
  void pass_turn(Rewriter& out, std::vector<std::int64_t> only_from = {}) const {
    if (takes_turns_) out.command(Opcode::pass_turn, {}, std::move(only_from));
  }

  Value hold_accumulator(Rewriter& out, const Values& values) const {
    return out.make(Opcode::accumulator, out.type(second_.result()), {values[accumulator_]});
  }

  Value start_second(Rewriter& out, const Values& values, Value accumulator) const {
    const Value right = values.back();
    const Values operands = {values[values.size() - 2],
                             second_.operands[1] == await_.result() ? right : out.transpose(right), accumulator};
    return out.make(Opcode::start_dot, out.type(accumulator), operands, second_.attributes);
  }

  Value await_second(Rewriter& out, const Values& values, Value running) const {
    const Value result = out.make(Opcode::await_dots, out.type(running), {running}, {0});
    out.keep({.code = Opcode::release, .operands = {values.back()}, .text = await_.text});
    return result;
  }

  /// Whether `op` is a loop over scalars, such as the search for the next step, that can run under the products.
  bool can_hide(const ir::Op& op) const {
    const auto is_needed_early = [&](Value result) {
      return std::any_of(&op + 1, &first_, [&](const ir::Op& later) { return facts_.reads(later, result); });
    };
    return &op < &first_ && is_loop(op.code) && is_repeatable(kernel_, op) &&
           std::ranges::none_of(op.results, is_needed_early);
  }

  Values step(Rewriter& out, Value counter, const Values& values) const {
    const bool follows_another = values.size() > loop_.results.size();
    const Value accumulator = carried_arguments(loop_)[accumulator_];
    Cloner copy(kernel_);
    if (is_counted_) copy.map(body_.arguments[0], counter);
    for (std::size_t i = 0; i < loop_.results.size(); ++i) copy.map(carried_arguments(loop_)[i], values[i]);

    Value running;
    std::vector<const ir::Op*> hidden;
    bool accumulator_is_ready = false;
    for (const ir::Op& op : body_.ops) {
      if (!accumulator_is_ready && (facts_.reads(op, accumulator) || &op == &second_)) {
        // The wait for the operand is a loop, above which ptxas does not move the wait for the product.
        out.keep(copy.clone(await_));
        if (follows_another) copy.map(accumulator, await_second(out, values, running));
        accumulator_is_ready = true;
      }
      if (&op == &first_) {
        if (follows_another) running = hold_accumulator(out, values);
        take_turn(out);
        const Value scores = out.make(Opcode::start_dot, out.type(op.result()), copy[op.operands], op.attributes);
        if (follows_another) running = start_second(out, values, running);
        pass_turn(out);
        for (const ir::Op* loop : hidden) out.keep(copy.clone(*loop));
        copy.map(op.result(), out.make(Opcode::await_dots, out.type(scores), {scores}, {follows_another ? 1 : 0}));
      } else if (can_hide(op)) {
        hidden.push_back(&op);
      } else if (&op != &await_ && !facts_.reads(op, await_.result())) {
        out.keep(copy.clone(op));
      }
    }
    Values handed = body_.yields;
    handed[accumulator_] = second_.operands[2];
    handed.insert(handed.end(), {second_.operands[0], await_.result()});
    return copy[handed];
  }

  /// Turns what the last step has handed on into the loop's results.
  void finish(Rewriter& out, Values& values) const {
    take_turn(out);
    pass_turn(out, {0});
    values[accumulator_] = await_second(out, values, start_second(out, values, hold_accumulator(out, values)));
    values.resize(loop_.results.size());
  }

  ir::Kernel& kernel_;
  const Facts& facts_;
  const ir::Op& loop_;
  const ir::Region& body_;
  const ir::Op& first_;
  const ir::Op& second_;
  const ir::Op& await_;  // Of the second product's right operand.
  bool is_counted_;
  std::size_t accumulator_;
  bool takes_turns_;
};

}  // namespace

void rotate_loops(ir::Kernel& kernel, const ThreadBlock& block, const Rings& rings, Remarks& remarks) {
  if (!has_producer(kernel)) return;
  const ir::Kernel original = kernel;
  const Facts facts(original);
  rewrite(kernel, kernel.body, [&](Rewriter& out, ir::Op& op) {
    const bool carries = is_loop(op.code) && !op.results.empty();
    const auto rotation =
        carries ? find_rotation(original, facts, block, rings, *facts.definition(op.result())) : std::nullopt;
    if (!rotation) return out.keep(std::move(op));
    Rotator(kernel, facts, block, *rotation).emit(out);
    remarks.push_back({rotation->second->location, "the product starts a step late, and runs under that step's maths"});
  });
}

}  // namespace tegula::codegen
