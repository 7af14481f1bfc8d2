// Registers and arithmetic as WGSL expressions.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "codegen/lower/maths.h"
#include "codegen/thread_ir.h"
#include "codegen/wgsl/library.h"

namespace tegula::codegen::wgsl {

std::string name(Reg reg);
std::string_view type_name(Dtype dtype);

/// The functions that a module calls, by name.
using Calls = std::map<std::string, const Function*>;

/// Operands are always names, never literals, since WGSL refuses constant expressions that overflow.
class Expressions {
 public:
  /// Without `guarded`, the program is a `Function`'s.
  Expressions(const Program& program, const Target& target, Calls& calls, bool guarded);

  /// The bits of `reg`, if it is a constant.
  std::optional<std::uint64_t> constant(Reg reg) const { return constants_[reg.id]; }

  std::string literal(Dtype dtype, std::uint64_t bits) const;
  std::string compute(const Instruction& instruction) const;
  std::string call(const Function& function, const std::string& arguments) const;
  std::string cast(const std::string& value, Dtype from, Dtype to) const;

  /// A 64-bit value, or any integer extended to one, as a `vec2u` with the low word first; and back.
  static std::string to_words(const std::string& value, Dtype dtype);
  static std::string from_words(const std::string& words, Dtype dtype);

 private:
  bool is_emulated(Dtype dtype) const;
  std::optional<ir::Opcode> origin(Reg reg) const;
  bool invites_folding(ir::Opcode code, Reg operand) const;
  bool share_a_factor(Reg left, Reg right) const;
  std::string operand(const Instruction& instruction, std::size_t place) const;

  const Program& program_;
  const Target& target_;
  const Library& library_;
  Calls& calls_;
  bool guarded_;
  std::vector<std::optional<std::uint64_t>> constants_;
  std::vector<const Instruction*> origins_;  // By register: the arithmetic that gives it, or null.
};

}  // namespace tegula::codegen::wgsl
