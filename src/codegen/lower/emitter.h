// Builds the thread IR, folding constants and sharing common expressions as it goes.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "codegen/thread_ir.h"
#include "tegula/scalar.h"

namespace tegula::codegen {

using Regs = std::vector<Reg>;

class Emitter {
 public:
  Emitter(Program& program, const Target& target) : program_(program), target_(target), open_(1) {}

  const Target& target() const { return target_; }
  Dtype dtype(Reg reg) const { return program_.dtype(reg); }
  /// The instruction that made `reg`, if it is a `kind` without effects. It moves when more is emitted.
  const Instruction* made_by(Reg reg, Kind kind) const;
  std::optional<std::uint64_t> bits(Reg reg) const;

  /// An instruction whose one result follows from its fields alone.
  Reg value(Instruction instruction, Dtype dtype);
  /// Any other, with `count` results.
  Regs effect(Instruction instruction, int count = 0, Dtype dtype = uint32);
  /// One that has no result, and no other fields.
  void command(Kind kind, Regs arguments = {}, std::int64_t immediate = 0) {
    effect({.kind = kind, .arguments = std::move(arguments), .immediate = immediate});
  }

  Reg constant(Scalar value, Dtype dtype = int32);
  /// An elementwise operation that keeps its dtype, or a comparison.
  Reg compute(ir::Opcode opcode, Regs arguments);
  /// The same, with a constant on the right.
  Reg compute(ir::Opcode opcode, Reg left, Scalar right) {
    return compute(opcode, {left, constant(right, dtype(left))});
  }
  Reg add(Reg a, Reg b) { return compute(ir::Opcode::add, {a, b}); }
  Reg both(Reg a, Reg b) { return compute(ir::Opcode::bit_and, {a, b}); }
  Reg select(Reg condition, Reg a, Reg b) { return compute(ir::Opcode::select, {condition, a, b}); }
  Reg cast(Reg reg, Dtype to) { return convert(ir::Opcode::cast, reg, to); }
  Reg bitcast(Reg reg, Dtype to) { return convert(ir::Opcode::bitcast, reg, to); }

  Reg thread_index() { return value({.kind = Kind::thread_index}, int32); }
  /// The exclusive or of `weights[i]` over the bits `i` that are set in `index`.
  Reg scatter_bits(Reg index, std::span<const std::int64_t> weights);

  Reg variable(Reg initial);
  Reg read(Reg variable);
  void assign(Reg variable, Reg value) { effect({Kind::assign, {variable, value}}); }

  void if_(Reg condition, const std::function<void()>& then, const std::function<void()>& otherwise = {});
  void loop(const std::function<void()>& body);
  void break_unless(Reg condition) { effect({Kind::break_unless, {condition}}); }

  /// Drops what nothing uses, and leaves the rest in the program.
  void finish();

 private:
  using Key = std::vector<std::int64_t>;
  struct Scope {
    Block block;
    std::map<Key, Reg> known;
  };

  Reg fresh(Dtype dtype);
  Reg convert(ir::Opcode opcode, Reg reg, Dtype to);
  Reg fold_or_emit(ir::Opcode opcode, Regs arguments, Dtype result);
  std::optional<Reg> identity(ir::Opcode opcode, const Regs& arguments);
  Block record(const std::function<void()>& body);

  Program& program_;
  const Target& target_;
  std::vector<Scope> open_;
  std::vector<std::optional<Instruction>> definitions_;
};

}  // namespace tegula::codegen
