//   for (...) {                      if (the loop runs at all) {
//     s = dot(q, k, 0)                 the first step, without its second product
//     p, shrink = maths(s)             for (the other steps) {
//     acc = dot(p, v,          =>        start_dot(q, k, 0); start_dot(last p, last v, acc)
//               acc * shrink)            s = await_dots {1}; p, shrink = maths(s)
//   }                                    acc = await_dots {0} * shrink
//                                      }
//                                      the last step's second product
//                                    }
// Either product may be in parts: the first as a chain that adds up one tile, and the second as several of one `p`.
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

/// A part of the second product.
struct LatePart {
  const ir::Op* dot;
  const ir::Op* await;      ///< Of its right operand.
  std::size_t accumulator;  ///< Which of the loop's values it gives.
};

struct Rotation {
  const ir::Op* loop;
  std::vector<const ir::Op*> first;
  std::vector<LatePart> second;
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
  if (!suits || dots.size() != awaited.size()) return {};

  // The producer brings each product's right operand, for that product alone.
  for (std::size_t i = 0; i < dots.size(); ++i) {
    const Value right = dots[i]->operands[1];
    if (std::ranges::count(body.ops, dots[i]->results, &ir::Op::results) != 1 ||
        block.unit_for(kernel, *dots[i]) != MatrixUnit::warpgroup || !is_half(kernel.type(right).dtype) ||
        facts.untransposed(right) != awaited[i] || facts.uses(right) != 1 || facts.uses(awaited[i]) != 1) {
      return {};
    }
  }
  Rotation rotation{&loop};
  for (const ir::Op* dot : dots) {
    const Value left = dot->operands[0], sum = dot->operands[2];
    if (rotation.second.empty() && facts.is_shared(left)) {
      const bool continues = rotation.first.empty() ? facts.constant(sum) == 0
                                                    : sum == rotation.first.back()->result() && facts.uses(sum) == 1;
      if (!continues) return {};
      rotation.first.push_back(dot);
      continue;
    }
    const std::size_t accumulator = std::ranges::find(body.yields, dot->result()) - body.yields.begin();
    if (rotation.first.empty() || accumulator == body.yields.size() || !facts.passes_test(loop, accumulator) ||
        facts.uses(dot->result()) != 1 || facts.is_shared(left) || left != dots.back()->operands[0] ||
        std::any_of(body.ops.data(), rotation.first.back() + 1,
                    [&](const ir::Op& op) { return facts.reads(op, carried_arguments(loop)[accumulator]); })) {
      return {};
    }
    rotation.second.push_back({dot, facts.definition(facts.untransposed(dot->operands[1])), accumulator});
  }
  return rotation.second.empty() ? std::nullopt : std::optional(rotation);
}

/// A step hands on the loop's own values, and after them the operands of the product that it has put off: the left one,
/// and the right one of each part.
class Rotator {
 public:
  Rotator(ir::Kernel& kernel, const Facts& facts, const ThreadBlock& block, const Rotation& rotation)
      : kernel_(kernel),
        facts_(facts),
        loop_(*rotation.loop),
        body_(loop_.regions.back()),
        first_(rotation.first),
        second_(rotation.second),
        is_counted_(loop_.code == Opcode::for_),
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

  Value left_of(const Values& values) const { return values[loop_.results.size()]; }
  Value right_of(const Values& values, std::size_t part) const { return values[loop_.results.size() + 1 + part]; }

  Values hold_accumulators(Rewriter& out, const Values& values) const {
    Values held;
    for (const LatePart& part : second_) {
      held.push_back(out.make(Opcode::accumulator, out.type(part.dot->result()), {values[part.accumulator]}));
    }
    return held;
  }

  Values start_second(Rewriter& out, const Values& values, Values running) const {
    for (std::size_t i = 0; i < second_.size(); ++i) {
      const ir::Op& dot = *second_[i].dot;
      const Value right = right_of(values, i);
      const Values operands = {
          left_of(values), dot.operands[1] == second_[i].await->result() ? right : out.transpose(right), running[i]};
      running[i] = out.make(Opcode::start_dot, out.type(running[i]), operands, dot.attributes);
    }
    return running;
  }

  static void release(Rewriter& out, Value tile, const ir::Op& await) {
    out.keep({.code = Opcode::release, .operands = {tile}, .text = await.text});
  }

  Values await_second(Rewriter& out, const Values& values, const Values& running) const {
    Values results;
    for (const Value accumulator : running) results.push_back(kernel_.new_value(out.type(accumulator)));
    out.keep({Opcode::await_dots, running, results, {0}, {}, {}, loop_.location});
    for (std::size_t i = 0; i < second_.size(); ++i) release(out, right_of(values, i), *second_[i].await);
    return results;
  }

  /// Makes the first product, and starts the second of the step before if `values` hold one. Gives its accumulators.
  Values multiply_first(Rewriter& out, Cloner& copy, const Values& values) const {
    const bool follows_another = values.size() > loop_.results.size();
    Values running = follows_another ? hold_accumulators(out, values) : Values();
    const Value result = first_.back()->result();
    take_turn(out);
    for (const ir::Op* dot : first_) {
      copy.map(dot->result(), out.make(Opcode::start_dot, out.type(result), copy[dot->operands], dot->attributes));
    }
    if (follows_another) running = start_second(out, values, running);
    pass_turn(out);
    for (const ir::Op& op : body_.ops) {
      if (can_hide(op)) out.keep(copy.clone(op));
    }
    copy.map(result, out.make(Opcode::await_dots, out.type(result), {copy[result]}, {std::ssize(running)}));
    for (const ir::Op* dot : first_) {
      const Value right = facts_.untransposed(dot->operands[1]);
      release(out, copy[right], *facts_.definition(right));
    }
    return running;
  }

  /// Whether `step` puts something else in its place.
  bool is_replaced(const ir::Op& op) const {
    const auto in_first = [&](const ir::Op* dot) {
      return &op == dot || (op.code == Opcode::release && op.operands[0] == facts_.untransposed(dot->operands[1]));
    };
    const auto in_second = [&](const LatePart& part) {
      return &op == part.await || facts_.reads(op, part.await->result());
    };
    return can_hide(op) || std::ranges::any_of(first_, in_first) || std::ranges::any_of(second_, in_second);
  }

  /// Whether `op` is a loop over scalars, such as the search for the next step, that can run under the products.
  bool can_hide(const ir::Op& op) const {
    const auto is_needed_early = [&](Value result) {
      return std::any_of(&op + 1, first_.back(), [&](const ir::Op& later) { return facts_.reads(later, result); });
    };
    return &op < first_.back() && is_loop(op.code) && is_repeatable(kernel_, op) &&
           std::ranges::none_of(op.results, is_needed_early);
  }

  Values step(Rewriter& out, Value counter, const Values& values) const {
    Cloner copy(kernel_);
    if (is_counted_) copy.map(body_.arguments[0], counter);
    for (std::size_t i = 0; i < loop_.results.size(); ++i) copy.map(carried_arguments(loop_)[i], values[i]);

    Values running;
    bool accumulators_are_ready = false;
    for (const ir::Op& op : body_.ops) {
      const auto is_needed = [&](const LatePart& part) {
        return &op == part.dot || facts_.reads(op, carried_arguments(loop_)[part.accumulator]);
      };
      if (!accumulators_are_ready && std::ranges::any_of(second_, is_needed)) {
        // The wait for an operand is a loop, above which ptxas does not move the wait for the product.
        for (const LatePart& part : second_) out.keep(copy.clone(*part.await));
        const Values results = running.empty() ? Values() : await_second(out, values, running);
        for (std::size_t i = 0; i < results.size(); ++i)
          copy.map(carried_arguments(loop_)[second_[i].accumulator], results[i]);
        accumulators_are_ready = true;
      }
      if (&op == first_.back()) running = multiply_first(out, copy, values);
      if (!is_replaced(op)) out.keep(copy.clone(op));
    }
    Values handed = body_.yields;
    handed.push_back(second_.front().dot->operands[0]);
    for (const LatePart& part : second_) {
      handed[part.accumulator] = part.dot->operands[2];
      handed.push_back(part.await->result());
    }
    return copy[handed];
  }

  /// Turns what the last step has handed on into the loop's results.
  void finish(Rewriter& out, Values& values) const {
    take_turn(out);
    pass_turn(out, {0});
    const Values results = await_second(out, values, start_second(out, values, hold_accumulators(out, values)));
    for (std::size_t i = 0; i < second_.size(); ++i) values[second_[i].accumulator] = results[i];
    values.resize(loop_.results.size());
  }

  ir::Kernel& kernel_;
  const Facts& facts_;
  const ir::Op& loop_;
  const ir::Region& body_;
  std::vector<const ir::Op*> first_;
  std::vector<LatePart> second_;
  bool is_counted_;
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
    remarks.push_back(
        {rotation->second.front().dot->location, "the product starts a step late, and runs under that step's maths"});
  });
}

}  // namespace tegula::codegen
