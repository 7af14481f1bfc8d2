#include "codegen/passes/rewrite.h"

#include <utility>

#include "core/bits.h"

namespace tegula::codegen {

using ir::Opcode;
using ir::Value;

void Rewriter::define(Value result, Value value) {
  keep({.code = Opcode::reshape, .operands = {value}, .results = {result}, .location = location_});
}

Value Rewriter::make(Opcode code, ir::Type type, std::vector<Value> operands, std::vector<std::int64_t> attributes) {
  const Value result = kernel_.new_value(std::move(type));
  keep({code, std::move(operands), {result}, std::move(attributes), {}, {}, location_});
  return result;
}

Value Rewriter::apply(Opcode code, std::vector<Value> operands) {
  ir::Type result = type(operands.back());
  for (const Value operand : operands) {
    if (result.shape.empty()) result.shape = type(operand).shape;
  }
  for (Value& operand : operands) operand = broadcast(operand, result.shape);
  if (code >= Opcode::equal && code <= Opcode::less_equal) result.dtype = bool_;
  return make(code, result, std::move(operands));
}

Value Rewriter::constant(Scalar value, Dtype dtype) {
  return make(Opcode::constant, {dtype, {}}, {}, {static_cast<std::int64_t>(to_bits(value, dtype))});
}

Value Rewriter::iota(const Shape& shape, int axis) { return make(Opcode::iota, {int32, shape}, {}, {axis}); }

Value Rewriter::cast(Value value, Dtype dtype) {
  return type(value).dtype == dtype ? value : make(Opcode::cast, {dtype, type(value).shape}, {value});
}

Value Rewriter::reshape(Value value, const Shape& shape) {
  return type(value).shape == shape ? value : make(Opcode::reshape, {type(value).dtype, shape}, {value});
}

Value Rewriter::broadcast(Value value, const Shape& shape) {
  return type(value).shape == shape ? value : make(Opcode::broadcast, {type(value).dtype, shape}, {value});
}

Value Rewriter::transpose(Value matrix) {
  const auto [dtype, shape] = type(matrix);
  return make(Opcode::transpose, {dtype, {shape[1], shape[0]}}, {matrix}, {1, 0});
}

Value Rewriter::next_count(Value counter, Value stop, Value stride) {
  const Dtype dtype = type(counter).dtype;
  const Dtype distance = itemsize(dtype) == 8 ? uint64 : uint32;
  const Value left = apply(Opcode::subtract, {cast(stop, distance), cast(counter, distance)});
  return apply(Opcode::add, {counter, cast(apply(Opcode::minimum, {left, cast(stride, distance)}), dtype)});
}

Value Rewriter::sum(Value value, int axis) {
  ir::Type result = type(value);
  result.shape[axis] = 1;
  ir::Region combiner{.arguments = {kernel_.new_value({result.dtype, {}}), kernel_.new_value({result.dtype, {}})}};
  combiner.yields = {Rewriter(kernel_, combiner.ops, location_).apply(Opcode::add, combiner.arguments)};
  const Value total = make(Opcode::reduce, result, {value}, {axis});
  ops_.back().regions.push_back(std::move(combiner));
  return total;
}

Value Cloner::operator[](Value original) const {
  const auto found = copies_.find(original);
  return found == copies_.end() ? original : found->second;
}

std::vector<Value> Cloner::operator[](std::vector<Value> originals) const {
  for (Value& value : originals) value = (*this)[value];
  return originals;
}

std::vector<Value> Cloner::define(std::vector<Value> originals) {
  for (Value& value : originals) {
    const Value copy = kernel_.new_value(kernel_.type(value));
    map(std::exchange(value, copy), copy);
  }
  return originals;
}

ir::Op Cloner::clone(const ir::Op& op) {
  ir::Op copy{op.code, (*this)[op.operands], define(op.results), op.attributes, {}, op.text, op.location, op.atomic};
  for (const ir::Region& region : op.regions) copy.regions.push_back(clone(region));
  return copy;
}

ir::Region Cloner::clone(const ir::Region& region) {
  ir::Region copy{.arguments = define(region.arguments)};
  for (const ir::Op& op : region.ops) copy.ops.push_back(clone(op));
  copy.yields = (*this)[region.yields];
  return copy;
}

Value add_carried(ir::Kernel& kernel, ir::Op& loop, Value initial, Value argument, Value next) {
  loop.operands.push_back(initial);
  loop.regions.back().arguments.push_back(argument);
  loop.regions.back().yields.push_back(next);
  if (loop.code == Opcode::while_) {
    ir::Region& test = loop.regions[0];
    test.yields.push_back(test.arguments.emplace_back(kernel.new_value(kernel.type(argument))));
  }
  return loop.results.emplace_back(kernel.new_value(kernel.type(argument)));
}

void rewrite(ir::Kernel& kernel, ir::Region& region, const std::function<void(Rewriter&, ir::Op&)>& replace) {
  for (ir::Op& op : std::exchange(region.ops, {})) {
    for (ir::Region& inner : op.regions) rewrite(kernel, inner, replace);
    Rewriter rewriter(kernel, region.ops, op.location);
    replace(rewriter, op);
  }
}

void route_through_shared_memory(ir::Kernel& kernel, const std::set<Value>& loads) {
  rewrite(kernel, kernel.body, [&](Rewriter& out, ir::Op& op) {
    if (op.code != Opcode::load || !loads.contains(op.result())) return out.keep(std::move(op));
    const ir::Type type = out.type(op.result());
    const Value staged = out.make(Opcode::stage, type, {out.make(Opcode::load, type, op.operands, op.attributes)});
    out.keep({.code = Opcode::unstage, .operands = {staged}, .results = op.results, .location = op.location});
  });
}

}  // namespace tegula::codegen
