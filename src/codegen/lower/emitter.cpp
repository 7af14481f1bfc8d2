#include "codegen/lower/emitter.h"

#include <algorithm>
#include <bit>

#include "core/bits.h"

namespace tegula::codegen {

using ir::Opcode;

namespace {

bool is_needed(const Instruction& instruction, const std::vector<bool>& live) {
  switch (instruction.kind) {
    case Kind::assign: return live[instruction.arguments[0].id];
    case Kind::atomic:
    case Kind::atomic_shared:
    case Kind::atomic_at:
    case Kind::first_lane: return true;
    default:
      return instruction.results.empty() ||
             std::ranges::any_of(instruction.results, [&](Reg result) { return live[result.id]; });
  }
}

/// Whether it found anything new. A variable may be read before it is assigned, so one pass is not enough.
bool mark_live(const Block& block, std::vector<bool>& live) {
  bool changed = false;
  for (std::size_t i = block.size(); i-- > 0;) {
    for (const Block& inner : block[i].blocks) changed |= mark_live(inner, live);
    if (!is_needed(block[i], live)) continue;
    for (const Reg argument : block[i].arguments) {
      changed |= !live[argument.id];
      live[argument.id] = true;
    }
  }
  return changed;
}

void sweep(Block& block, const std::vector<bool>& live) {
  std::erase_if(block, [&](const Instruction& instruction) { return !is_needed(instruction, live); });
  for (Instruction& instruction : block) {
    for (Block& inner : instruction.blocks) sweep(inner, live);
  }
}

bool commutes(Opcode opcode) {
  return opcode == Opcode::add || opcode == Opcode::multiply ||
         (opcode >= Opcode::bit_and && opcode <= Opcode::bit_xor);
}

}  // namespace

const Instruction* Emitter::made_by(Reg reg, Kind kind) const {
  const std::optional<Instruction>& definition = definitions_[reg.id];
  return definition && definition->kind == kind ? &*definition : nullptr;
}

std::optional<std::uint64_t> Emitter::bits(Reg reg) const {
  const Instruction* constant = made_by(reg, Kind::constant);
  return constant == nullptr ? std::nullopt : std::optional<std::uint64_t>(constant->immediate);
}

Reg Emitter::fresh(Dtype dtype) {
  program_.dtypes.push_back(dtype);
  definitions_.emplace_back();
  return {static_cast<int>(definitions_.size()) - 1};
}

Reg Emitter::value(Instruction instruction, Dtype dtype) {
  Key key = {static_cast<int>(instruction.kind), static_cast<int>(instruction.opcode),
             static_cast<int>(instruction.format), static_cast<int>(dtype), instruction.immediate};
  for (const Reg argument : instruction.arguments) key.push_back(argument.id);
  for (const Scope& scope : open_) {
    if (const auto found = scope.known.find(key); found != scope.known.end()) return found->second;
  }
  const Reg result = effect(instruction, 1, dtype)[0];
  definitions_[result.id] = std::move(instruction);
  return open_.back().known[key] = result;
}

Regs Emitter::effect(Instruction instruction, int count, Dtype dtype) {
  for (int i = 0; i < count; ++i) instruction.results.push_back(fresh(dtype));
  return open_.back().block.emplace_back(std::move(instruction)).results;
}

Reg Emitter::constant(Scalar value, Dtype dtype) {
  return this->value({.kind = Kind::constant, .immediate = static_cast<std::int64_t>(to_bits(value, dtype))}, dtype);
}

Reg Emitter::convert(Opcode opcode, Reg reg, Dtype to) {
  if (dtype(reg) == to) return reg;
  const Instruction* earlier = made_by(reg, Kind::compute);
  if (opcode == Opcode::bitcast && earlier != nullptr && earlier->opcode == opcode)
    return bitcast(earlier->arguments[0], to);
  return fold_or_emit(opcode, {reg}, to);
}

Reg Emitter::compute(Opcode opcode, Regs arguments) {
  if (commutes(opcode) && bits(arguments[0])) std::swap(arguments[0], arguments[1]);
  if (const std::optional<Reg> same = identity(opcode, arguments)) return *same;
  const bool tests = opcode == Opcode::is_nan || (opcode >= Opcode::equal && opcode <= Opcode::less_equal);
  const Dtype result = tests ? bool_ : dtype(arguments.back());
  return fold_or_emit(opcode, std::move(arguments), result);
}

std::optional<Reg> Emitter::identity(Opcode opcode, const Regs& arguments) {
  if (opcode == Opcode::select) {
    if (const auto condition = bits(arguments[0])) return arguments[*condition != 0 ? 1 : 2];
    return arguments[1] == arguments[2] ? std::optional(arguments[1]) : std::nullopt;
  }
  const Dtype type = dtype(arguments[0]);
  const auto right = arguments.size() == 2 && !is_floating(type) ? bits(arguments[1]) : std::nullopt;
  if (!right) return std::nullopt;
  const bool zero = *right == 0;
  switch (opcode) {
    case Opcode::add:
    case Opcode::subtract:
    case Opcode::bit_or:
    case Opcode::bit_xor:
    case Opcode::shift_left:
    case Opcode::shift_right: return zero ? std::optional(arguments[0]) : std::nullopt;
    case Opcode::multiply: return *right <= 1 ? std::optional(arguments[zero ? 1 : 0]) : std::nullopt;
    case Opcode::bit_and: return zero || type == bool_ ? std::optional(arguments[zero ? 1 : 0]) : std::nullopt;
    default: return std::nullopt;
  }
}

Reg Emitter::fold_or_emit(Opcode opcode, Regs arguments, Dtype result) {
  std::vector<std::uint64_t> constants;
  for (const Reg argument : arguments) {
    if (const auto known = bits(argument)) constants.push_back(*known);
  }
  if (constants.size() == arguments.size()) {
    if (const auto folded = ir::fold(opcode, dtype(arguments.back()), result, constants)) {
      return value({.kind = Kind::constant, .immediate = static_cast<std::int64_t>(*folded)}, result);
    }
  }
  return value({.kind = Kind::compute, .arguments = std::move(arguments), .opcode = opcode}, result);
}

Reg Emitter::scatter_bits(Reg index, std::span<const std::int64_t> weights) {
  // Bits that move the same distance move together.
  std::map<int, std::int64_t> masks;
  for (int from = 0; from < std::ssize(weights); ++from) {
    for (auto rest = static_cast<std::uint64_t>(weights[from]); rest != 0; rest &= rest - 1) {
      masks[std::countr_zero(rest) - from] |= std::int64_t{1} << from;
    }
  }
  Reg result = constant(0);
  for (const auto& [distance, mask] : masks) {
    const Reg picked = compute(Opcode::bit_and, index, mask);
    result =
        compute(Opcode::bit_xor,
                {result, compute(distance < 0 ? Opcode::shift_right : Opcode::shift_left, picked, std::abs(distance))});
  }
  return result;
}

Reg Emitter::variable(Reg initial) { return effect({Kind::variable, {initial}}, 1, dtype(initial))[0]; }

Reg Emitter::read(Reg variable) { return effect({Kind::read, {variable}}, 1, dtype(variable))[0]; }

Block Emitter::record(const std::function<void()>& body) {
  open_.emplace_back();
  body();
  Block block = std::move(open_.back().block);
  open_.pop_back();
  return block;
}

void Emitter::if_(Reg condition, const std::function<void()>& then, const std::function<void()>& otherwise) {
  if (bits(condition) == 1) return then();
  Instruction branch{Kind::if_, {condition}};
  branch.blocks.push_back(record(then));
  if (otherwise) branch.blocks.push_back(record(otherwise));
  effect(std::move(branch));
}

void Emitter::loop(const std::function<void()>& body) {
  Instruction repeat{Kind::loop};
  repeat.blocks.push_back(record(body));
  effect(std::move(repeat));
}

void Emitter::finish() {
  program_.body = std::move(open_.back().block);
  std::vector<bool> live(definitions_.size());
  while (mark_live(program_.body, live)) {
  }
  sweep(program_.body, live);
}

}  // namespace tegula::codegen
