#include "device/cpu/builder.h"

#include <algorithm>
#include <utility>

#include "device/cpu/steps.h"

namespace tegula::cpu {
namespace {

using ir::Op;
using ir::Value;

template <class Range, class T>
bool contains(const Range& range, const T& item) {
  return std::find(range.begin(), range.end(), item) != range.end();
}

int reads_of(Value value, std::span<const Op* const> ops) {
  std::ptrdiff_t count = 0;
  for (const Op* op : ops) count += std::count(op->operands.begin(), op->operands.end(), value);
  return static_cast<int>(count);
}

}  // namespace

Builder::Builder(const ir::Kernel& kernel, const InstructionSet& instructions)
    : kernel_(kernel), instructions_(instructions), uses_(kernel.types.size()), places_(kernel.types.size()) {
  program_.scalars.resize(Program::first_parameter + kernel.scalars.size());
  ir::walk(kernel.body, [&](const Op& op) {
    for (const Value operand : op.operands) ++uses_[operand.id];
    for (const ir::Region& region : op.regions) {
      for (const Value yield : region.yields) ++uses_[yield.id];
    }
  });
}

Register Builder::new_scalar(std::uint64_t bits) {
  program_.scalars.push_back(bits);
  return {static_cast<int>(program_.scalars.size()) - 1, true};
}

Place Builder::allocate(Value value) {
  if (kernel_.type(value).shape.empty()) return {new_scalar()};
  return {new_tile(), {scratch_.allocate(form(value).bytes())}, true};
}

Home Builder::home(const Place& place, const Form& form) const {
  return {place.where.index, scratch_.offset(place.areas.front()), form.dense_strides()};
}

void Builder::define(Value value, Place place) {
  for (const auto area : place.areas) scratch_.expect_reads(area, uses_[value.id]);
  places_[value.id] = std::move(place);
}

void Builder::resolve(std::span<const Value> values) {
  for (std::size_t i = chains_.size(); i-- > 0;) {
    if (std::ranges::any_of(chains_[i], [&](const Op* op) { return contains(values, op->result()); })) flush_chain(i);
  }
}

const Place& Builder::read(Value value) {
  for (const auto area : places_[value.id].areas) scratch_.expect_reads(area, -1);
  return places_[value.id];
}

Places Builder::read(std::span<const Value> values) {
  Places places;
  for (const Value value : values) places.push_back(read(value));
  return places;
}

void Builder::copy(const Place& to, Register from, Value value) {
  emit(to.where.scalar ? extract_step(to.where.index, from, form(value).itemsize)
                       : copy_step(home(to, form(value)), from, form(value)));
}

Place Builder::own_copy(Value value, const Place& source, std::span<const Place> others) {
  if (const std::optional<Place> place = take_over(source, others)) {
    emit(settle_step(home(*place, form(value))));
    return *place;
  }
  Place place = allocate(value);
  copy(place, source.where, value);
  return place;
}

std::optional<Place> Builder::take_over(const Place& place, std::span<const Place> others) {
  if (!place.fills || !scratch_.spent(place.areas.front())) return {};
  if (std::ranges::any_of(others, [&](const Place& other) { return contains(other.areas, place.areas.front()); })) {
    return {};
  }
  return Place{new_tile(), place.areas, true};
}

Loop Builder::loop(const Op& op) const {
  return find_loop(instructions_, op.code, kernel_.type(op.operands.back()).dtype, kernel_.type(op.result()).dtype,
                   form(op.result()).count());
}

void Builder::elementwise(const Op& op) {
  const Shape& shape = kernel_.type(op.result()).shape;
  if (shape.empty()) {
    Instruction instruction{loop(op), new_scalar().index};
    for (std::size_t i = 0; i < op.operands.size(); ++i) instruction.operands[i] = read(op.operands[i]).where.index;
    scalar_code_.push_back(instruction);
    return define(op.result(), {{instruction.result, true}});
  }
  std::size_t index = 0;
  while (index < chains_.size() && kernel_.type(chains_[index].front()->result()).shape != shape) ++index;
  if (index == chains_.size()) chains_.emplace_back();
  chains_[index].push_back(&op);
  if (chains_[index].size() == Chain::max_instructions) flush_chain(index);
}

/// An output overwrites an input that has had its last use, and best one that a loop carries: then nothing is copied
/// between trips.
Place Builder::place_output(const Ops& ops, std::size_t position, std::span<const Value> inputs,
                            std::vector<bool>& taken) {
  const Value output = ops[position]->result();
  for (const bool carried : {true, false}) {
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const Place& input = places_[inputs[i].id];
      if (taken[i] || !input.fills || scratch_.carried(input.areas.front()) != carried) continue;
      if (form(inputs[i]).itemsize != form(output).itemsize) continue;
      if (reads_of(inputs[i], std::span(ops).subspan(position + 1)) > 0) continue;
      std::vector<Place> others;
      for (const Value other : inputs) {
        if (other != inputs[i]) others.push_back(places_[other.id]);
      }
      if (std::optional<Place> place = take_over(input, others)) {
        taken[i] = true;
        return *place;
      }
    }
  }
  return allocate(output);
}

void Builder::flush_chain(std::size_t index) {
  const Ops ops = std::move(chains_[index]);
  chains_.erase(chains_.begin() + static_cast<std::ptrdiff_t>(index));
  Chain chain{.form = form(ops.front()->result())};

  std::vector<Value> strips;  // What each holds: the inputs and outputs for good, the temporaries for now.
  for (const Op* op : ops) {
    chain.form.itemsize = std::max(chain.form.itemsize, form(op->result()).itemsize);
    for (const Value operand : op->operands) {
      if (std::ranges::any_of(ops, [&](const Op* other) { return other->result() == operand; })) continue;
      const Register source = read(operand).where;
      if (contains(strips, operand)) continue;
      strips.push_back(operand);
      const Dtype dtype = kernel_.type(operand).dtype;
      const Loop repeat = find_loop(instructions_, ir::Opcode::broadcast, dtype, dtype, chain.form.count());
      chain.inputs.push_back({source, form(operand), repeat, !source.scalar && !places_[operand.id].fills});
      chain.form.itemsize = std::max(chain.form.itemsize, form(operand).itemsize);
    }
  }

  const std::vector<Value> inputs = strips;
  std::vector<bool> taken(inputs.size());
  for (std::size_t i = 0; i < ops.size(); ++i) {
    const Value result = ops[i]->result();
    uses_[result.id] -= reads_of(result, ops);
    if (uses_[result.id] == 0) continue;
    const Place place = place_output(ops, i, inputs, taken);
    strips.push_back(result);
    chain.outputs.push_back({home(place, form(result)), form(result).itemsize});
    define(result, place);
  }

  const std::size_t first_temporary = strips.size();
  const auto strip_of = [&](Value value) {
    return static_cast<int>(std::ranges::find(strips, value) - strips.begin());
  };
  for (std::size_t i = 0; i < ops.size(); ++i) {
    const Value result = ops[i]->result();
    Instruction instruction{loop(*ops[i])};
    std::ranges::transform(ops[i]->operands, instruction.operands.begin(), strip_of);
    if (!contains(strips, result)) {
      std::size_t strip = first_temporary;
      while (strip < strips.size() && reads_of(strips[strip], std::span(ops).subspan(i)) > 0) ++strip;
      strips.resize(std::max(strips.size(), strip + 1));
      strips[strip] = result;
    }
    instruction.result = strip_of(result);
    chain.code.push_back(instruction);
  }
  chain.temporaries = static_cast<int>(strips.size() - first_temporary);
  chain.fuse_polynomials(instructions_);
  emit(std::move(chain));
  scratch_.sweep();
}

void Builder::flush_scalars() {
  if (!scalar_code_.empty()) program_.steps.push_back(scalar_step(std::exchange(scalar_code_, {})));
}

void Builder::emit(Step step) {
  flush_scalars();
  program_.steps.push_back(std::move(step));
}

void Builder::flush() {
  while (!chains_.empty()) flush_chain(0);
  flush_scalars();
}

Steps Builder::exchange_steps(Steps steps) {
  flush();
  return std::exchange(program_.steps, std::move(steps));
}

Program Builder::finish() && {
  flush();
  program_.scratch_bytes = scratch_.bytes();
  return std::move(program_);
}

}  // namespace tegula::cpu
