#include "codegen/facts.h"

#include <algorithm>
#include <numeric>
#include <ranges>
#include <set>
#include <tuple>
#include <utility>

#include "core/extent.h"

namespace tegula::codegen {

using ir::Opcode;
using ir::Value;

namespace {

// No access is wider than 16 bytes, so larger divisors say nothing more.
constexpr std::int64_t largest_multiple = 16;

std::int64_t power_of_two_in(std::int64_t number) {
  return std::gcd(number & (largest_multiple - 1), largest_multiple);
}

/// The device's compiler may fuse a sum of floats with a multiplication in one place and not in another, so that two
/// copies of it differ. A loop and whatever runs ahead of it must never disagree.
bool may_round_either_way(const ir::Kernel& kernel, const ir::Op& op) {
  const bool adds = op.code == Opcode::add || op.code == Opcode::subtract || op.code == Opcode::fma;
  return adds && is_floating(kernel.type(op.result()).dtype);
}

}  // namespace

bool is_repeatable(const ir::Kernel& kernel, const ir::Op& op) {
  if (op.code == Opcode::load) return !kernel.buffers[ir::Access::of(op).buffer].writable;
  if (op.regions.empty())
    return ir::effects(op.code).pure() && op.code != Opcode::dot && !may_round_either_way(kernel, op);
  const auto is_scalar = [&](Value value) { return kernel.type(value).shape.empty(); };
  const auto holds_only_such = [&](const ir::Region& region) {
    return std::ranges::all_of(region.ops, [&](const ir::Op& inner) { return is_repeatable(kernel, inner); });
  };
  return !op.results.empty() && std::ranges::all_of(op.results, is_scalar) &&
         std::ranges::all_of(op.regions, holds_only_such);
}

std::int64_t bytes_of(const ir::Type& type) { return element_count(type.shape) * itemsize(type.dtype); }

Facts::Facts(const ir::Kernel& kernel) : kernel_(kernel), facts_(kernel.types.size()) {
  for (std::size_t id = 0; id < facts_.size(); ++id) facts_[id].free = element_count(kernel.types[id].shape) == 1;
  learn(kernel.body);
  learn_from_users(kernel.body);
}

void Facts::learn_from_users(const ir::Region& region) {
  for (const Value yield : region.yields) {
    ++facts_[yield.id].uses;
    facts_[yield.id].only_stored = false;
  }
  for (const ir::Op& op : region.ops | std::views::reverse) {
    for (const ir::Region& inner : op.regions) learn_from_users(inner);
    for (const Value operand : op.operands) facts_[operand.id].uses += op.code == Opcode::release ? 0 : 1;
    const bool one_to_one = ir::is_elementwise(op.code) || (is_view(op.code) && op.code != Opcode::broadcast);
    if (op.code == Opcode::store || (one_to_one && is_only_stored(op.result()))) continue;
    for (const Value operand : op.operands) facts_[operand.id].only_stored = false;
  }
}

void Facts::learn(const ir::Region& region) {
  for (const ir::Op& op : region.ops) {
    bool independent = true;
    const bool by_element = op.code == Opcode::iota || ir::is_elementwise(op.code) || is_view(op.code);
    bool free = by_element;
    bool follows_dot = is_product(op.code) || op.code == Opcode::await_dots;
    for (const Value operand : op.operands) {
      const Fact& fact = facts_[operand.id];
      independent &= fact.independent;
      free &= fact.free;
      follows_dot |= fact.follows_dot;
    }
    if (op.code == Opcode::for_) {
      Fact& counter = facts_[op.regions[0].arguments[0].id];
      counter.multiple = std::min(multiple(op.operands[0]), multiple(op.operands[2]));
      counter.independent =
          std::all_of(op.operands.begin(), op.operands.begin() + 3, [&](Value bound) { return is_independent(bound); });
    }
    const bool is_control = is_loop(op.code) || op.code == Opcode::if_;
    if (is_control) learn_through(op);
    for (const ir::Region& inner : op.regions) {
      if (!is_control) learn(inner);
      for (const Value yield : inner.yields) follows_dot |= facts_[yield.id].follows_dot;
    }
    if (op.code == Opcode::load) independent &= !kernel_.buffers[ir::Access::of(op).buffer].writable;
    independent &= op.code != Opcode::atomic && !may_round_either_way(kernel_, op);
    for (const Value result : op.results) {
      Fact& fact = facts_[result.id];
      fact.definition = &op;
      fact.free |= free;
      fact.follows_dot = follows_dot;
      if (is_control) continue;
      fact.multiple = is_integer(kernel_.type(result).dtype) ? multiple_of_result(op) : 1;
      fact.independent = independent && op.regions.empty() &&
                         (by_element || op.code == Opcode::load || kernel_.type(result).shape.empty());
    }
  }
}

// A scalar that passes through has what all its values have in common. A loop's body is learned on the assumption that
// this is all that the initial value has, and again with less for as long as a next value falls short of it.
void Facts::learn_through(const ir::Op& control) {
  const std::size_t count = control.results.size();
  const auto meet = [&](std::span<const Value> values, bool steered) {
    bool changed = false;
    for (std::size_t i = 0; i < count; ++i) {
      Fact& common = facts_[control.results[i].id];
      const Fact& other = facts_[values.last(count)[i].id];
      const std::pair less{common.independent && other.independent && steered,
                           std::min(common.multiple, other.multiple)};
      changed |= less != std::pair(common.independent, common.multiple);
      std::tie(common.independent, common.multiple) = less;
    }
    return changed;
  };
  for (const Value result : control.results) {
    const auto& [dtype, shape] = kernel_.type(result);
    facts_[result.id].independent = shape.empty();
    facts_[result.id].multiple = shape.empty() && is_integer(dtype) ? largest_multiple : 1;
  }
  if (is_loop(control.code)) meet(control.operands, true);
  for (bool again = true; std::exchange(again, false);) {
    for (const ir::Region& region : control.regions) {
      for (std::size_t i = 0; is_loop(control.code) && i < count; ++i) {
        Fact& argument = facts_[std::span(region.arguments).last(count)[i].id];
        argument.independent = is_independent(control.results[i]);
        argument.multiple = multiple(control.results[i]);
      }
      learn(region);
      again |= meet(region.yields, steers_independently(control)) && is_loop(control.code);
    }
  }
}

bool Facts::steers_independently(const ir::Op& op) const {
  if (op.code == Opcode::if_) return is_independent(op.operands[0]);
  return is_independent(op.code == Opcode::for_ ? op.regions[0].arguments[0] : op.regions[0].yields[0]);
}

std::int64_t Facts::multiple_of_result(const ir::Op& op) const {
  const auto operand = [&](int index) { return multiple(op.operands[index]); };
  switch (op.code) {
    case Opcode::constant: return power_of_two_in(op.attributes[0]);
    case Opcode::parameter: return power_of_two_in(op.attributes[1]);
    case Opcode::assume_multiple: return std::max(operand(0), power_of_two_in(op.attributes[0]));
    case Opcode::negate:
    case Opcode::cast:
    case Opcode::broadcast:
    case Opcode::reshape:
    case Opcode::transpose: return is_floating(kernel_.type(op.operands[0]).dtype) ? 1 : operand(0);
    case Opcode::add:
    case Opcode::subtract:
    case Opcode::remainder:
    case Opcode::minimum:
    case Opcode::maximum: return std::min(operand(0), operand(1));
    case Opcode::select: return std::min(operand(1), operand(2));
    case Opcode::bit_and: return std::max(operand(0), operand(1));
    case Opcode::multiply: return power_of_two_in(operand(0) * operand(1));
    case Opcode::shift_left:
      return power_of_two_in(operand(0) << std::clamp<std::int64_t>(constant(op.operands[1]).value_or(0), 0, 4));
    default: return 1;
  }
}

const ir::Op* Facts::defined_by(Value value, Opcode code) const {
  const ir::Op* op = definition(value);
  return op != nullptr && op->code == code ? op : nullptr;
}

std::optional<std::int64_t> Facts::constant(Value value) const {
  if (const ir::Op* broadcast = defined_by(value, Opcode::broadcast)) return constant(broadcast->operands[0]);
  if (const ir::Op* op = defined_by(value, Opcode::constant)) return op->attributes[0];
  return std::nullopt;
}

bool Facts::is_steady_along(Value value, int axis) const {
  const ir::Op* broadcast = defined_by(value, Opcode::broadcast);
  const Shape& shape = kernel_.type(broadcast != nullptr ? broadcast->operands[0] : value).shape;
  return shape.empty() || shape[axis] == 1;
}

Value Facts::untransposed(Value value) const {
  const ir::Op* transpose = defined_by(value, Opcode::transpose);
  return transpose == nullptr ? value : untransposed(transpose->operands[0]);
}

bool Facts::reads(const ir::Op& op, Value value) const {
  const auto is_it = [&](Value operand) { return untransposed(operand) == value; };
  const auto within = [&](const ir::Region& region) {
    return std::ranges::any_of(region.yields, is_it) ||
           std::ranges::any_of(region.ops, [&](const ir::Op& inner) { return reads(inner, value); });
  };
  return std::ranges::any_of(op.operands, is_it) || std::ranges::any_of(op.regions, within);
}

bool Facts::is_shared(Value value) const {
  const ir::Op* op = definition(untransposed(value));
  return op != nullptr && (op->code == Opcode::stage || op->code == Opcode::await);
}

const ir::Op* Facts::widened_load(Value value) const {
  const ir::Op* cast = defined_by(value, Opcode::cast);
  return defined_by(untransposed(cast != nullptr ? cast->operands[0] : value), Opcode::load);
}

std::vector<Value> Facts::loads_behind(Value value, const ir::Region& region) const {
  std::set<Value> reaching = {value};
  std::vector<Value> loads;
  for (const ir::Op& op : region.ops | std::views::reverse) {
    if (op.results.size() != 1 || !reaching.contains(op.result()) || is_free(op.result())) continue;
    if (op.code == Opcode::load) loads.push_back(op.result());
    if (ir::is_elementwise(op.code) || is_view(op.code) || op.code == Opcode::gather) {
      reaching.insert(op.operands.begin(), op.operands.end());
    }
  }
  return loads;
}

std::optional<std::size_t> Facts::carried_accumulator(const ir::Op& loop, const ir::Op& dot) const {
  if (!is_loop(loop.code) || uses(dot.operands[2]) != 1 || uses(dot.result()) != 1) return std::nullopt;
  const ir::Region& body = loop.regions.back();
  for (std::size_t i = 0; i < body.yields.size(); ++i) {
    const Value argument = std::span(body.arguments).last(body.yields.size())[i];
    if (argument == dot.operands[2] && body.yields[i] == dot.result() && passes_test(loop, i)) return i;
  }
  return std::nullopt;
}

bool Facts::passes_test(const ir::Op& loop, std::size_t position) const {
  if (loop.code != Opcode::while_) return true;
  const ir::Region& test = loop.regions[0];
  return test.yields[1 + position] == test.arguments[position] && uses(test.arguments[position]) == 1;
}

std::optional<ir::Access::Axis> Facts::contiguous_axis(const ir::Access& access) const {
  std::optional<ir::Access::Axis> found;
  for (const ir::Access::Axis& axis : access.axes) {
    if (axis.tile_axis >= 0 && constant(axis.stride) == 1) found = axis;
  }
  return found;
}

std::int64_t Facts::aligned_run(const ir::Access& access, Dtype dtype) const {
  const auto along = contiguous_axis(access);
  if (!along) return 1;
  std::int64_t run = std::max(kernel_.buffers[access.buffer].alignment / itemsize(dtype), 1);
  run = std::min({run, multiple(access.offset), multiple(along->index), multiple(along->size)});
  for (const ir::Access::Axis& axis : access.axes) {
    if (axis.tile_axis == along->tile_axis) continue;
    run = std::min(run, multiple(axis.stride) * (axis.tile_axis < 0 ? multiple(axis.index) : 1));
  }
  return run;
}

bool Facts::suits_tensor_map(const ir::Access& access, int rank) const {
  const auto known_at_launch = [&](Value value) {
    return constant(value) || defined_by(value, Opcode::parameter) != nullptr;
  };
  int spanned = 0;
  for (const ir::Access::Axis& axis : access.axes) {
    if (!known_at_launch(axis.size) || !known_at_launch(axis.stride) || !kernel_.type(axis.index).shape.empty())
      return false;
    if ((axis.tile_axis == rank - 1) != (constant(axis.stride) == 1)) return false;
    spanned += axis.tile_axis >= 0 && constant(axis.stride) != 0 ? 1 : 0;
  }
  return spanned == rank && access.axes.size() <= 5 && kernel_.index_dtype == int32 && constant(access.offset) == 0 &&
         kernel_.type(access.mask).shape.empty() && kernel_.buffers[access.buffer].ascending;
}

}  // namespace tegula::codegen
