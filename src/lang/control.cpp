// The block, its control flow and its promises.
#include <algorithm>
#include <bit>

#include "lang/arguments.h"

namespace tegula::lang {
namespace {

Tile grid_query(Opcode code, int axis) {
  Recorder& recorder = Recorder::current();
  recorder.require(axis >= 0 && axis < 3, to_string(code), ": a grid has axes 0, 1 and 2, not ", axis);
  int& rank = recorder.call().kernel.grid_rank;
  rank = std::max(rank, axis + 1);
  return recorder.tile(recorder.emit(code, {}, {recorder.index_dtype()}, {axis}));
}

Value scalar_condition(Recorder& recorder, const char* name, const Tile& condition) {
  const Value value = condition_value(recorder, name, condition);
  const Shape shape = recorder.type(value).shape;
  recorder.require(shape.empty(), name, " must be a scalar, not a tile of shape ", shape,
                   "; select elements with where");
  return value;
}

Recorder::Frame record(Opcode owner, const std::function<void()>& body, const Where& where) {
  Recorder& recorder = Recorder::at(where);
  const Scope scope = recorder.open(owner);
  if (body) body();
  return recorder.close(scope);
}

}  // namespace

Tile block_id(int axis) { return grid_query(Opcode::block_id, axis); }

Tile grid_size(int axis) { return grid_query(Opcode::grid_size, axis); }

const Target& target() { return Recorder::current().target(); }

void hint(const Hints& hints) {
  Recorder& recorder = Recorder::current();
  recorder.require(
      hints.threads == 0 || (hints.threads > 0 && std::has_single_bit(static_cast<unsigned>(hints.threads))),
      "hint: threads must be a power of two, not ", hints.threads);
  recorder.require(hints.stages >= 0, "hint: stages must be positive, not ", hints.stages);
  recorder.require(
      hints.cluster == 0 || (hints.cluster > 0 && std::has_single_bit(static_cast<unsigned>(hints.cluster))),
      "hint: cluster must be a power of two, not ", hints.cluster);
  ir::Hints& kept = recorder.call().kernel.hints;
  if (hints.threads != 0) kept.threads = hints.threads;
  if (hints.stages != 0) kept.stages = hints.stages;
  if (hints.cluster != 0) kept.cluster = hints.cluster;
  kept.persistent = kept.persistent || hints.persistent;
  kept.prefetch = kept.prefetch || hints.prefetch;
}

Range::Range(const Tile& start, const Tile& stop, const Tile& step, Where where)
    : start_(start), stop_(stop), step_(step), where_(where) {}

Range::Iterator Range::begin() const {
  Recorder& recorder = Recorder::at(where_);
  recorder.require(known_integer(recorder, step_).value_or(1) > 0, "range: the step must be positive");
  const std::vector<Value> bounds = loop_bounds(recorder, start_, stop_, step_);
  recorder.open_loops().push_back({.code = Opcode::for_, .operands = bounds});
  recorder.open(Opcode::for_);
  return Iterator(recorder.tile(recorder.new_value(recorder.type(bounds[0]))));
}

Tile Range::Iterator::operator*() const { return counter_; }

Range::Iterator& Range::Iterator::operator++() {
  Recorder& recorder = Recorder::current();
  const Value counter = recorder.value(counter_);
  std::vector<Recorder::Frame> body;
  body.push_back(recorder.close(recorder.scope_of(counter_)));
  body[0].region.arguments = {counter};
  recorder.finish(std::move(recorder.open_loops().back()), std::move(body));
  recorder.open_loops().pop_back();
  open_ = false;
  return *this;
}

Range range(const Tile& start, const Tile& stop, const Tile& step, Where where) { return {start, stop, step, where}; }

Range range(const Tile& stop, Where where) { return {0, stop, 1, where}; }

void if_(const Tile& condition, const std::function<void()>& then, const std::function<void()>& otherwise,
         Where where) {
  Recorder& recorder = Recorder::at(where);
  const Value test = scalar_condition(recorder, "if_: the condition", condition);
  std::vector<Recorder::Frame> branches;
  branches.push_back(record(Opcode::if_, then, where));
  branches.push_back(record(Opcode::if_, otherwise, where));
  recorder.finish({.code = Opcode::if_, .operands = {test}}, std::move(branches));
}

void while_(const std::function<Tile()>& condition, const std::function<void()>& body, Where where) {
  Value goes_on;
  const auto test = [&] {
    const Tile result = condition();
    goes_on = scalar_condition(Recorder::at(where), "while_: the condition", result);
  };
  std::vector<Recorder::Frame> parts;
  parts.push_back(record(Opcode::while_, test, where));
  parts.push_back(record(Opcode::while_, body, where));
  parts[0].region.yields = {goes_on};
  Recorder::at(where).finish({.code = Opcode::while_}, std::move(parts));
}

void check(const Tile& condition, std::string_view message, const std::vector<Tile>& values, Where where) {
  Recorder& recorder = Recorder::at(where);
  recorder.require(values.size() <= 2, "check: shows up to two values, not ", values.size());
  require_values_for(recorder, "check", message, values.size());

  ir::Op op{.code = Opcode::check,
            .operands = {condition_value(recorder, "check: the condition", condition)},
            .text = std::string(message)};
  Shape shape = recorder.type(op.operands[0]).shape;
  for (const Tile& value : values) {
    const Type type = recorder.type(op.operands.emplace_back(recorder.value(value)));
    recorder.require(is_integer(type.dtype), "check: shows integers, not ", type.dtype);
    shape = common_shape(recorder, "check", shape, type.shape);
  }
  for (Value& operand : op.operands) operand = recorder.broadcast(operand, shape);
  recorder.append(std::move(op));
}

Tile assume_multiple(const Tile& x, std::int64_t divisor, Where where) {
  Recorder& recorder = Recorder::at(where);
  const Value value = recorder.value(x);
  const Type type = recorder.type(value);
  if (!is_integer(type.dtype) || !type.shape.empty()) {
    recorder.refuse(str("assume_multiple: needs an integer scalar, not ", to_string(type)));
  }
  recorder.require(divisor > 0, "assume_multiple: the divisor must be positive, not ", divisor);
  return recorder.tile(recorder.emit(Opcode::assume_multiple, {value}, type, {divisor}));
}

}  // namespace tegula::lang
