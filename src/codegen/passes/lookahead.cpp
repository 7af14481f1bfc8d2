#include "codegen/passes/lookahead.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "codegen/facts.h"

namespace tegula::codegen {
namespace {

using ir::Opcode;
using ir::Value;
using Values = std::vector<Value>;

/// Those of `op` and of all that it holds.
Values inputs_of(const ir::Op& op) {
  Values inputs = op.operands;
  for (const ir::Region& region : op.regions) {
    inputs.insert(inputs.end(), region.yields.begin(), region.yields.end());
    for (const ir::Op& inner : region.ops) std::ranges::copy(inputs_of(inner), std::back_inserter(inputs));
  }
  return inputs;
}

}  // namespace

Lookahead::Lookahead(ir::Kernel& kernel, const ir::Op& loop) : kernel_(kernel), is_counted_(loop.code == Opcode::for_) {
  const ir::Region& entry = loop.regions.front();
  if (is_counted_) {
    std::tie(start_, stop_, stride_) = std::tie(loop.operands[0], loop.operands[1], loop.operands[2]);
    counter_ = entry.arguments[0];
  } else {
    condition_ = entry.yields[0];
  }
  const std::size_t count = loop.results.size();
  for (std::size_t i = 0; i < count; ++i) {
    const Value argument = std::span(entry.arguments).last(count)[i];
    stateful_.insert(argument);
    if (!kernel.type(argument).shape.empty()) unknown_.insert(argument);
    scalars_.push_back({std::span(loop.operands).last(count)[i], argument, loop.regions.back().yields[i]});
  }
  // A scalar is known until its next value turns out not to be, which may take others with it.
  for (std::size_t dropped = 1; dropped > 0;) {
    learn(loop);
    dropped = std::erase_if(scalars_, [&](const Scalar& scalar) {
      if (!knows(scalar.next)) unknown_.insert(scalar.argument);
      return !knows(scalar.argument);
    });
  }
}

void Lookahead::learn(const ir::Op& loop) {
  const auto note = [&](const ir::Op& op) {
    const Values inputs = inputs_of(op);
    const auto any_in = [&](const std::set<Value>& set) {
      return std::ranges::any_of(inputs, [&](Value input) { return set.contains(input); });
    };
    if (any_in(stateful_)) stateful_.insert(op.results.begin(), op.results.end());
    if (any_in(unknown_) || !is_repeatable(kernel_, op)) return unknown_.insert(op.results.begin(), op.results.end());
    for (const Value result : op.results) recipes_.try_emplace(result, op);
  };
  std::ranges::for_each(loop.regions.front().ops, note);
  if (is_counted_) return;
  const ir::Region& body = loop.regions[1];
  for (std::size_t i = 0; i < body.arguments.size(); ++i) {
    note({.code = Opcode::reshape, .operands = {loop.regions[0].yields[1 + i]}, .results = {body.arguments[i]}});
  }
  std::ranges::for_each(body.ops, note);
}

bool Lookahead::can_repeat(const ir::Op& op) const {
  return knows(condition_) && std::ranges::all_of(op.operands, [&](Value operand) { return knows(operand); });
}

Values Lookahead::first_state(Rewriter& out) const {
  Values state = {is_counted_ ? start_ : out.constant(true, bool_)};
  for (const Scalar& scalar : scalars_) state.push_back(scalar.initial);
  return state;
}

Lookahead::Step::Step(const Lookahead& loop, Rewriter& out, const Values& state)
    : loop_(loop), out_(out), copies_(loop.kernel_), counter_(state[0]), runs_(state[0]) {
  for (std::size_t i = 1; i < state.size(); ++i) copies_.map(loop.scalars_[i - 1].argument, state[i]);
  if (loop.is_counted_) copies_.map(loop.counter_, counter_);
  runs_ = loop.is_counted_ ? out.apply(Opcode::less, {counter_, loop.stop_})
                           : out.apply(Opcode::bit_and, {runs_, repeat(loop.condition_)});
}

ir::Op Lookahead::Step::copy_of(const ir::Op& op) {
  for (const Value input : inputs_of(op)) repeat(input);
  ir::Op copy = copies_.clone(op);
  if (op.code == Opcode::load) {
    ir::Access access = ir::Access::of(copy);
    access.mask = out_.apply(Opcode::bit_and, {access.mask, runs_});
    access.write_to(copy);
  }
  if (op.regions.empty()) return copy;

  // With values that the loop itself never has, an inner one might not end.
  ir::Op guard{.code = Opcode::if_, .operands = {runs_}, .regions = {{.yields = copy.results}, {}}};
  guard.regions[0].ops.push_back(std::move(copy));
  for (const Value result : op.results) {
    guard.regions[1].yields.push_back(out_.constant(0, out_.type(result).dtype));
    copies_.map(result, guard.results.emplace_back(loop_.kernel_.new_value(out_.type(result))));
  }
  return guard;
}

Value Lookahead::Step::repeat(Value value) {
  const auto recipe = loop_.recipes_.find(value);
  if (recipe != loop_.recipes_.end() && copies_[value] == value) out_.keep(copy_of(recipe->second));
  return copies_[value];
}

Value Lookahead::Step::fetch(Value tile, const std::string& ring) {
  ir::Op fetch = copy_of(loop_.recipes_.at(tile));
  fetch.code = Opcode::fetch;
  fetch.text = ring;
  out_.keep(std::move(fetch));
  return copies_[tile];
}

Values Lookahead::Step::next_state() {
  Values state = {loop_.is_counted_ ? out_.apply(Opcode::add, {counter_, loop_.stride_}) : runs_};
  for (const Scalar& scalar : loop_.scalars_) state.push_back(repeat(scalar.next));
  return state;
}

}  // namespace tegula::codegen
