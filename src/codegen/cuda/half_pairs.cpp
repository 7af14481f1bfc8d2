#include "codegen/cuda/half_pairs.h"

#include <algorithm>
#include <cmath>

#include "core/bits.h"
#include "core/text.h"

namespace tegula::codegen {
namespace {

using ir::Opcode;

std::string literal(Scalar low, Scalar high, Dtype format) {
  return str(to_bits(low, format) | to_bits(high, format) << 16, 'u');
}

std::string both(double number, Dtype format) { return literal(number, number, format); }

/// The one operation on pairs that every card has for both formats.
std::string fma(const std::string& a, const std::string& b, const std::string& c, Dtype format) {
  return str("fma_", format, '(', a, ", ", b, ", ", c, ')');
}

}  // namespace

const std::string_view HalfPairs::functions = R"(__device__ inline u32 fma_float16(u32 a, u32 b, u32 c) {
  asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  return a;
}
__device__ inline u32 fma_bfloat16(u32 a, u32 b, u32 c) {
  asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  return a;
}
__device__ inline u32 mask_into(u32 a, u32 mask, u32 b) {
  asm("lop3.b32 %0, %0, %1, %2, 0xea;" : "+r"(a) : "r"(mask), "r"(b));
  return a;
}
__device__ inline u32 permute(u32 a, u32 b, u32 bytes) {
  asm("prmt.b32 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(bytes));
  return a;
}
)";

HalfPairs::HalfPairs(const Program& program, const std::vector<std::string>& names)
    : program_(program), names_(names), definitions_(program.dtypes.size()) {
  walk(program.body, [&](const Instruction& it) {
    for (const Reg result : it.results) definitions_[result.id] = &it;
  });
}

std::optional<std::string> HalfPairs::expression(const Instruction& pack) const {
  const std::optional<Word> word = rounded(pack.arguments[0], pack.arguments[1], pack.format);
  return word && (word->has_codes || !word->computes) ? std::optional(word->text) : std::nullopt;
}

const Instruction* HalfPairs::made_by(Reg reg, Kind kind) const {
  const Instruction* made = definitions_[reg.id];
  return made != nullptr && made->kind == kind ? made : nullptr;
}

const Instruction* HalfPairs::made_by(Reg reg, Opcode opcode) const {
  const Instruction* made = made_by(reg, Kind::compute);
  return made != nullptr && made->opcode == opcode ? made : nullptr;
}

HalfPairs::Field HalfPairs::field_of(Reg reg) const {
  for (const Opcode opcode : {Opcode::bit_and, Opcode::shift_right}) {
    const Instruction* made = made_by(reg, opcode);
    const Instruction* constant = made != nullptr ? made_by(made->arguments[1], Kind::constant) : nullptr;
    if (constant == nullptr || (opcode == Opcode::shift_right && constant->immediate >= 32)) continue;
    const auto [source, shift, mask] = field_of(made->arguments[0]);
    const auto bits = static_cast<std::uint64_t>(constant->immediate);
    return opcode == Opcode::bit_and ? Field{source, shift, mask & bits} : Field{source, shift + bits, mask >> bits};
  }
  return {reg};
}

// Each is set into the mantissa of the power of two for which its lowest bit counts 1.
std::optional<HalfPairs::Word> HalfPairs::integers(Reg low, Reg high, double added, Dtype format) const {
  const Instruction *a = made_by(low, Opcode::cast), *b = made_by(high, Opcode::cast);
  const std::uint32_t power = format == float16 ? 1 << 10 : 1 << 7;
  if (a == nullptr || b == nullptr || added > 0 || added < -static_cast<double>(power) || added != std::round(added) ||
      program_.dtype(a->arguments[0]) != uint32 || program_.dtype(b->arguments[0]) != uint32) {
    return {};
  }
  const Field first = field_of(a->arguments[0]), second = field_of(b->arguments[0]);
  if (std::max(first.mask, second.mask) >= power || std::max(first.shift, second.shift) >= 32) return {};
  const auto moved = [&](const Field& field, std::uint64_t place) {
    const std::string& name = names_[field.source.id];
    return field.shift > place ? str(name, " >> ", field.shift - place) : str(name, " << ", place - field.shift);
  };
  const std::string lower = str("mask_into(", moved(first, 0), ", ", first.mask, "u, ", both(power, format), ')');
  const std::string biased = str("mask_into(", moved(second, 16), ", ", second.mask << 16, "u, ", lower, ')');
  return Word{fma(biased, both(1, format), both(added - power, format), format), true, true};
}

std::optional<HalfPairs::Word> HalfPairs::exact(Reg low, Reg high, Dtype format) const {
  if (const Instruction *a = made_by(low, Kind::constant), *b = made_by(high, Kind::constant); a && b) {
    const Scalar first = from_bits(a->immediate, float32), second = from_bits(b->immediate, float32);
    const auto fits = [&](Scalar x) {
      return to_bits(from_bits(to_bits(x, format), format), float32) == to_bits(x, float32);
    };
    return fits(first) && fits(second) ? std::optional<Word>({literal(first, second, format)}) : std::nullopt;
  }
  if (std::optional<Word> word = integers(low, high, 0, format)) return word;
  const Instruction *a = made_by(low, Kind::unpack), *b = made_by(high, Kind::unpack);
  if (a == nullptr || b == nullptr || a->format != format || b->format != format) return {};
  const Instruction *first = made_by(a->arguments[0], Kind::pack), *second = made_by(b->arguments[0], Kind::pack);
  if (first != nullptr && second != nullptr && first->format == format && second->format == format) {
    if (auto word = rounded(first->arguments[a->immediate], second->arguments[b->immediate], format)) return word;
  }
  if (a->arguments == b->arguments && a->immediate < b->immediate)
    return Word{names_[a->arguments[0].id], false, made_by(a->arguments[0], Opcode::bit_or) != nullptr};
  const std::int64_t bytes = 0x5410 + a->immediate * 0x22 + b->immediate * 0x2200;
  return Word{str("permute(", names_[a->arguments[0].id], ", ", names_[b->arguments[0].id], ", ", bytes, ')')};
}

// Float32 has so many more digits that rounding to it first changes no sum or product of two such numbers.
std::optional<HalfPairs::Word> HalfPairs::rounded(Reg low, Reg high, Dtype format) const {
  for (const Opcode opcode : {Opcode::add, Opcode::subtract, Opcode::multiply}) {
    const Instruction *a = made_by(low, opcode), *b = made_by(high, opcode);
    if (a == nullptr || b == nullptr) continue;
    if (const Instruction* zero = made_by(a->arguments[1], Kind::constant);
        zero != nullptr && opcode == Opcode::subtract && a->arguments[1] == b->arguments[1]) {
      const double added = -from_bits(zero->immediate, float32).to<double>();
      if (std::optional<Word> word = integers(a->arguments[0], b->arguments[0], added, format)) return word;
    }
    const std::optional<Word> x = exact(a->arguments[0], b->arguments[0], format);
    const std::optional<Word> y = x ? exact(a->arguments[1], b->arguments[1], format) : std::nullopt;
    if (!x || !y) return {};
    return Word{opcode == Opcode::multiply
                    ? fma(x->text, y->text, both(-0.0, format), format)
                    : fma(y->text, both(opcode == Opcode::add ? 1 : -1, format), x->text, format),
                true, x->has_codes || y->has_codes};
  }
  return exact(low, high, format);
}

}  // namespace tegula::codegen
