// Registers, and the instructions that compute them from each other.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <vector>

#include "codegen/lower/maths.h"
#include "codegen/spirv/module.h"
#include "codegen/spirv/spirv.h"
#include "codegen/thread_ir.h"

namespace tegula::codegen::spirv {

/// What all the functions of a module share.
struct Context {
  Module& module;
  const Target& target;
  const SpirvDialect& dialect;
  /// Prints a function of the maths library, unless it has been.
  std::function<Id(const Function&)> define;
};

class Registers {
 public:
  /// Without `guarded`, the program is a `Function`'s.
  Registers(const Context& context, const Program& program, bool guarded);

  /// For a variable, its pointer.
  Id operator[](Reg reg) const { return ids_[reg.id]; }
  void set(Reg reg, Id id) { ids_[reg.id] = id; }
  /// A kernel needs one that the driver cannot see to be 0.
  void set_zero(Id zero) { zero_ = zero; }
  Dtype dtype(Reg reg) const { return program_.dtype(reg); }
  std::optional<std::uint64_t> constant(Reg reg) const;

  Id read(Reg variable);
  void assign(Reg variable, Id value) { module_.statement(Op::OpStore, {ids_[variable.id], value}); }
  /// The same word, in a way that the driver cannot see through.
  Id hide(Id word);
  /// Words as one value, and back.
  Id compose(std::span<const Reg> words);
  void decompose(Id vector, std::span<const Reg> words);

  /// Prints an instruction that touches nothing but registers.
  void print(const Instruction& it);

 private:
  /// A minimum or a maximum without its NaNs, and whether it had any.
  struct Extreme {
    Id number, is_nan;
  };

  Id compute(const Instruction& it);
  Id compute_floats(const Instruction& it, Dtype dtype, const Operands& x);
  Id compute_integers(ir::Opcode opcode, Dtype dtype, const Operands& x);
  Id cast(Id value, Dtype from, Dtype to);
  Id as_written(Op op, Dtype dtype, const Operands& operands);
  std::optional<Id> contract(const Instruction& sum, Dtype dtype);
  Id extreme(const Instruction& it, Dtype dtype);
  std::optional<Id> repack(const Instruction& it);
  Id pack(const Instruction& it);
  Id unpack(const Instruction& it);
  Id call(const Function& function, Operands arguments);

  const Context& context_;
  Module& module_;
  const Program& program_;
  bool guarded_;
  std::vector<Id> ids_;
  std::vector<const Instruction*> definitions_;
  std::vector<int> uses_;
  std::vector<bool> is_computed_with_;  // Otherwise it is only stored, or multiplied as part of a matrix.
  std::map<Reg, Extreme> extremes_;
  Id zero_;
};

}  // namespace tegula::codegen::spirv
