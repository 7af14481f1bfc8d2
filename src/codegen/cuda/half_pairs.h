// Shorter ways to a word of two numbers in half precision than through float32. They give the same bits.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "codegen/thread_ir.h"

namespace tegula::codegen {

class HalfPairs {
 public:
  /// What the expressions call.
  static const std::string_view functions;

  /// `names` are those of the registers that have been printed.
  HalfPairs(const Program& program, const std::vector<std::string>& names);

  /// For a `pack` that only moves halves between words, or that ends the dequantisation of codes.
  std::optional<std::string> expression(const Instruction& pack) const;

 private:
  struct Word {
    std::string text;
    bool computes = false, has_codes = false;
  };
  /// `source >> shift & mask`.
  struct Field {
    Reg source;
    std::uint64_t shift = 0, mask = UINT32_MAX;
  };

  const Instruction* made_by(Reg reg, Kind kind) const;
  const Instruction* made_by(Reg reg, ir::Opcode opcode) const;
  Field field_of(Reg reg) const;
  /// Of two small integers that have been cast, each plus the whole number `added`.
  std::optional<Word> integers(Reg low, Reg high, double added, Dtype format) const;
  /// Of two numbers that are known to have the `format` already.
  std::optional<Word> exact(Reg low, Reg high, Dtype format) const;
  std::optional<Word> rounded(Reg low, Reg high, Dtype format) const;

  const Program& program_;
  const std::vector<std::string>& names_;
  std::vector<const Instruction*> definitions_;
};

}  // namespace tegula::codegen
