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

struct Rotation {
  const ir::Op* loop;
  const ir::Op* first;
  const ir::Op* second;
  std::size_t accumulator;  ///< Which of the loop's values the second product gives.
};

std::optional<Rotation> find_rotation(const ir::Kernel& kernel, const Facts& facts, const ThreadBlock& block,
                                      const Rings& rings, const ir::Op& loop) {
  const ir::Region& body = loop.regions[0];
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
  if (accumulator == body.yields.size() || facts.uses(second.result()) != 1 || facts.is_shared(second.operands[0]) ||
      facts.constant(dots[0]->operands[2]) != 0 || !facts.is_shared(dots[0]->operands[0]) ||
      std::any_of(body.ops.data(), dots[0] + 1,
                  [&](const ir::Op& op) { return facts.reads(op, body.arguments[1 + accumulator]); })) {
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
        body_(loop_.regions[0]),
        first_(*rotation.first),
        second_(*rotation.second),
        await_(*facts.definition(facts.untransposed(second_.operands[1]))),
        accumulator_(rotation.accumulator),
        takes_turns_(block.threads == 2 * warpgroup_threads) {}

  void emit(Rewriter& out) {
    const Value start = loop_.operands[0], stop = loop_.operands[1], stride = loop_.operands[2];
    const Values initial(loop_.operands.begin() + 3, loop_.operands.end());
    ir::Region taken;
    Rewriter inside(kernel_, taken.ops, loop_.location);
    pass_turn(inside, {1});
    const Values handed = step(inside, start, initial);

    ir::Op rest{.code = Opcode::for_, .operands = {second_count(inside), stop, stride}, .location = loop_.location};
    ir::Region& body = rest.regions.emplace_back();
    body.arguments = {kernel_.new_value(out.type(start))};
    for (const Value value : handed) {
      rest.operands.push_back(value);
      rest.results.push_back(kernel_.new_value(out.type(value)));
      body.arguments.push_back(kernel_.new_value(out.type(value)));
    }
    Rewriter within(kernel_, body.ops, loop_.location);
    body.yields = step(within, body.arguments[0], {body.arguments.begin() + 1, body.arguments.end()});
    taken.yields = rest.results;
    inside.keep(std::move(rest));
    finish(inside, taken.yields);

    const Value forward = out.apply(Opcode::less, {out.constant(0, out.type(start).dtype), stride});
    const Value runs = out.apply(Opcode::bit_and, {forward, out.apply(Opcode::less, {start, stop})});
    out.keep({Opcode::if_, {runs}, loop_.results, {}, {std::move(taken), {.yields = initial}}, {}, loop_.location});
  }

 private:
  /// The counter of the second step. It is never past `stop`, where it could wrap.
  Value second_count(Rewriter& out) const {
    const Value start = loop_.operands[0];
    const ir::Type type = out.type(start);
    const Dtype distance = itemsize(type.dtype) == 8 ? uint64 : uint32;
    const Value left = out.apply(Opcode::subtract, {out.cast(loop_.operands[1], distance), out.cast(start, distance)});
    const Value stride = out.apply(Opcode::minimum, {left, out.cast(loop_.operands[2], distance)});
    const Value next = out.apply(Opcode::add, {start, out.cast(stride, type.dtype)});
    return out.make(Opcode::assume_multiple, type, {next}, {facts_.multiple(body_.arguments[0])});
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

  static Value await_second(Rewriter& out, const Values& values, Value running) {
    const Value result = out.make(Opcode::await_dots, out.type(running), {running}, {0});
    out.command(Opcode::release, {values.back()});
    return result;
  }

  Values step(Rewriter& out, Value counter, const Values& values) const {
    const bool follows_another = values.size() > loop_.results.size();
    const Value accumulator = body_.arguments[1 + accumulator_];
    Cloner copy(kernel_);
    copy.map(body_.arguments[0], counter);
    for (std::size_t i = 0; i < loop_.results.size(); ++i) copy.map(body_.arguments[1 + i], values[i]);

    Value running;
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
        copy.map(op.result(), out.make(Opcode::await_dots, out.type(scores), {scores}, {follows_another ? 1 : 0}));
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
  std::size_t accumulator_;
  bool takes_turns_;
};

}  // namespace

void rotate_loops(ir::Kernel& kernel, const ThreadBlock& block, const Rings& rings) {
  if (!has_producer(kernel)) return;
  const ir::Kernel original = kernel;
  const Facts facts(original);
  rewrite(kernel, kernel.body, [&](Rewriter& out, ir::Op& op) {
    const bool carries = op.code == Opcode::for_ && !op.results.empty();
    const auto rotation =
        carries ? find_rotation(original, facts, block, rings, *facts.definition(op.result())) : std::nullopt;
    if (rotation) return Rotator(kernel, facts, block, *rotation).emit(out);
    out.keep(std::move(op));
  });
}

}  // namespace tegula::codegen
