#include "codegen/lower/elements.h"

#include <algorithm>

#include "codegen/lower/float8.h"
#include "core/bits.h"

namespace tegula::codegen {
namespace {

using ir::Opcode;

/// For a `bitcast`, no back end may flush a subnormal half.
Reg unpack(Emitter& out, Reg word, int half, Dtype format, Opcode purpose = Opcode::cast) {
  if (const auto known = out.bits(word))
    return out.constant(from_bits(*known >> (16 * half) & 0xffff, format), float32);
  return out.value({.kind = Kind::unpack, .arguments = {word}, .immediate = half, .opcode = purpose, .format = format},
                   float32);
}

/// The word that `element` was unpacked from, if it was that `half` of one.
std::optional<Reg> unpacked_from(const Emitter& out, Reg element, int half, Dtype format) {
  const Instruction* made = out.made_by(element, Kind::unpack);
  if (made == nullptr || made->immediate != half || made->format != format) return std::nullopt;
  return made->arguments[0];
}

/// Packing rounds, so an element that was rounded just before need not have been.
Reg before_rounding(const Emitter& out, Reg element, Dtype format) {
  for (const int half : {0, 1}) {
    const std::optional<Reg> word = unpacked_from(out, element, half, format);
    const Instruction* packed = word ? out.made_by(*word, Kind::pack) : nullptr;
    if (packed != nullptr && packed->format == format) return packed->arguments[half];
  }
  return element;
}

Reg pack(Emitter& out, Reg low, Reg high, Dtype format) {
  const std::optional<Reg> word = unpacked_from(out, low, 0, format);
  if (word && word == unpacked_from(out, high, 1, format)) return *word;
  if (const auto a = out.bits(low), b = out.bits(high); a && b) {
    return out.constant(to_bits(from_bits(*a, float32), format) | to_bits(from_bits(*b, float32), format) << 16,
                        uint32);
  }
  const Regs exact = {before_rounding(out, low, format), before_rounding(out, high, format)};
  return out.value({.kind = Kind::pack, .arguments = exact, .format = format}, uint32);
}

/// A word whose low half is `element`. One that came from memory keeps its bits, even as a NaN or a subnormal.
Reg pack_alone(Emitter& out, Reg element, Dtype format) {
  for (const int half : {0, 1}) {
    if (const auto word = unpacked_from(out, element, half, format))
      return out.compute(Opcode::shift_right, *word, 16 * half);
  }
  return pack(out, element, out.constant(0, float32), format);
}

/// Element `index` of a word of bytes or of 16-bit integers.
Reg extract(Emitter& out, Reg word, int index, Dtype dtype) {
  const int width = 8 * itemsize(dtype);
  if (is_signed_integer(dtype)) {
    const Reg top = out.compute(Opcode::shift_left, out.bitcast(word, int32), 32 - width * (index + 1));
    return out.compute(Opcode::shift_right, top, 32 - width);
  }
  const Reg shifted = out.compute(Opcode::shift_right, out.bitcast(word, uint32), width * index);
  const Reg field = out.compute(Opcode::bit_and, shifted, (1 << width) - 1);
  return dtype == bool_ ? out.compute(Opcode::not_equal, field, 0) : field;
}

struct Byte {
  Reg word;
  int index = 0;

  friend bool operator==(const Byte&, const Byte&) = default;
};

/// Where `extract` found an unsigned byte. Any other is the first of its own register.
Byte origin_of(const Emitter& out, Reg element) {
  const auto made_by = [&](Reg reg, Opcode opcode) {
    const Instruction* made = out.made_by(reg, Kind::compute);
    return made != nullptr && made->opcode == opcode ? made : nullptr;
  };
  const Instruction* masked = made_by(element, Opcode::bit_and);
  if (masked == nullptr || out.bits(masked->arguments[1]) != 0xff) return {element};
  const Instruction* shifted = made_by(masked->arguments[0], Opcode::shift_right);
  const std::uint64_t distance = shifted != nullptr ? out.bits(shifted->arguments[1]).value_or(0) : 0;
  if (distance == 0 || distance % 8 != 0 || distance >= 32) return {masked->arguments[0]};
  return {shifted->arguments[0], static_cast<int>(distance / 8)};
}

/// The half precision whose bits are the uint16 `element`, straight from the word that `extract` found them in.
Reg as_half(Emitter& out, Reg element, Dtype format) {
  const auto operand_of = [&](Reg reg, Opcode opcode, std::uint64_t constant) {
    const Instruction* made = out.made_by(reg, Kind::compute);
    const bool found = made != nullptr && made->opcode == opcode && out.bits(made->arguments[1]) == constant;
    return found ? std::optional(made->arguments[0]) : std::nullopt;
  };
  const Reg masked = operand_of(element, Opcode::bit_and, 0xffff).value_or(element);
  const std::optional<Reg> shifted = operand_of(masked, Opcode::shift_right, 16);
  return unpack(out, shifted.value_or(masked), shifted ? 1 : 0, format,
                format == float16 ? Opcode::bitcast : Opcode::cast);
}

/// Up to four codes of FP8. Those that lie as they were loaded cost nothing.
Reg join_codes(Emitter& out, std::span<const Reg> codes) {
  const Reg first = origin_of(out, codes[0]).word;
  bool in_place = true;
  for (int i = 0; i < std::ssize(codes); ++i) in_place &= origin_of(out, codes[i]) == Byte{first, i};
  if (in_place) return first;
  Reg word = codes[0];
  for (int i = 1; i < std::ssize(codes); ++i)
    word = out.compute(Opcode::bit_or, {word, out.compute(Opcode::shift_left, codes[i], 8 * i)});
  return word;
}

Reg widen_float8(Emitter& out, Reg code, Dtype dtype) {
  const auto [word, index] = origin_of(out, code);
  return decode_float8(out, word, index, dtype);
}

/// Rounds or wraps the result of an operation to `dtype`.
Reg narrow(Emitter& out, Reg value, Dtype dtype) {
  if (is_float8(dtype)) return encode_float8(out, value, dtype);
  if (is_half(dtype)) return unpack(out, pack_alone(out, value, dtype), 0, dtype);
  return is_integer(dtype) && itemsize(dtype) < 4 ? extract(out, value, 0, dtype) : value;
}

/// Clears the lowest `dropped` bits. If any was set, it sets the next, which still breaks a later tie.
Reg round_to_odd(Emitter& out, Reg bits, int dropped) {
  const std::int64_t low = (std::int64_t{1} << dropped) - 1;
  const Reg carry = out.compute(Opcode::add, out.compute(Opcode::bit_and, bits, low), low);
  return out.compute(Opcode::bit_and, out.compute(Opcode::bit_or, {bits, carry}), ~low);
}

/// A number that rounds to the narrow float `to` as `value` does, and is not rounded on its way through float32.
Reg shorten(Emitter& out, Reg value, Dtype from, Dtype to) {
  if (from == float64) return out.bitcast(round_to_odd(out, out.bitcast(value, uint64), 40), float64);
  // An integer that float32 would round overflows the others.
  if (!is_integer(from) || to != bfloat16) return value;
  // Each step leaves from 11 to 24 digits of the numbers that the next does not take.
  for (int dropped = 14; dropped + 10 < 8 * itemsize(from); dropped += 14) {
    const Reg is_short =
        out.compute(Opcode::less, out.compute(Opcode::abs, {value}), std::int64_t{1} << (dropped + 10));
    value = out.select(is_short, value, round_to_odd(out, value, dropped));
  }
  return value;
}

Reg cast(Emitter& out, Reg value, Dtype from, Dtype to) {
  if (from == to) return value;
  if (is_float8(from)) {
    const Reg wide = widen_float8(out, value, from);
    return is_half(to) ? wide : cast(out, wide, float32, to);  // Half precision holds all of FP8.
  }
  if (is_float8(to)) return narrow(out, cast(out, shorten(out, value, from, to), from, float32), to);
  if (to == bool_) return out.compute(Opcode::not_equal, value, 0);
  const Dtype held = register_dtype(to);
  if (from == bool_) return out.select(value, out.constant(1, held), out.constant(0, held));
  const Reg wide = out.cast(is_half(to) ? shorten(out, value, from, to) : value, held);
  if (is_half(to) && itemsize(from) == 1) return wide;  // Half precision holds every byte.
  if (!is_floating(from) || !is_integer(to) || held == to) return narrow(out, wide, to);
  return out.compute(Opcode::minimum, out.compute(Opcode::maximum, wide, lowest(to)), highest(to));
}

/// Whether the result is always one of the values that the operands' dtype can hold.
bool is_exact(Opcode opcode, Dtype dtype) {
  if (opcode == Opcode::minimum || opcode == Opcode::maximum || opcode == Opcode::select) return true;
  return is_floating(dtype) && opcode <= Opcode::trunc;
}

Reg compute_float8(Emitter& out, Opcode opcode, Dtype from, Dtype to, Regs operands) {
  if (opcode == Opcode::negate) return out.compute(Opcode::bit_xor, operands[0], 0x80);
  if (opcode == Opcode::abs) return out.compute(Opcode::bit_and, operands[0], 0x7f);
  for (Reg& operand : operands) operand = widen_float8(out, operand, from);
  return narrow(out, out.compute(opcode, operands), to);
}

}  // namespace

Dtype register_dtype(Dtype dtype) {
  if (dtype == bool_ || itemsize(dtype) >= 4) return dtype;
  if (is_half(dtype)) return float32;
  return is_signed_integer(dtype) ? int32 : uint32;
}

Reg constant_element(Emitter& out, std::uint64_t bits, Dtype dtype) {
  return out.constant(is_float8(dtype) ? Scalar(bits) : from_bits(bits, dtype), register_dtype(dtype));
}

Reg compute_element(Emitter& out, Opcode opcode, Dtype from, Dtype to, const Regs& operands) {
  if (opcode == Opcode::cast) return cast(out, operands[0], from, to);
  if (opcode == Opcode::bitcast) {
    if (from == uint16 && is_half(to)) return as_half(out, operands[0], to);
    if (to == float16) return unpack(out, to_words(out, operands, from)[0], 0, to, opcode);
    return itemsize(to) >= 4 ? out.bitcast(operands[0], to) : from_words(out, to_words(out, operands, from), to, 1)[0];
  }
  if (is_float8(from) && opcode != Opcode::select) return compute_float8(out, opcode, from, to, operands);
  const Reg result = out.compute(opcode, operands);
  return is_exact(opcode, to) ? result : narrow(out, result, to);
}

Regs to_words(Emitter& out, std::span<const Reg> elements, Dtype dtype) {
  const int size = itemsize(dtype);
  Regs words;
  for (std::size_t i = 0; i < elements.size(); ++i) {
    if (size == 8) {
      for (const int half : {0, 1}) words.push_back(out.value({Kind::split, {elements[i]}, {}, half}, uint32));
    } else if (size == 4) {
      words.push_back(out.bitcast(elements[i], uint32));
    } else if (is_half(dtype)) {
      if (i % 2 == 1) words.push_back(pack(out, elements[i - 1], elements[i], dtype));
      if (elements.size() == 1) words.push_back(pack_alone(out, elements[0], dtype));
    } else if (is_float8(dtype)) {
      if (i % 4 == 0)
        words.push_back(join_codes(out, elements.subspan(i, std::min<std::size_t>(elements.size() - i, 4))));
    } else {
      const int shift = static_cast<int>(i) * size % 4 * 8;
      if (shift == 0) words.push_back(out.constant(0, uint32));
      const Reg field = out.compute(Opcode::bit_and, cast(out, elements[i], dtype, uint32), (1 << (8 * size)) - 1);
      words.back() = out.compute(Opcode::bit_or, {words.back(), out.compute(Opcode::shift_left, field, shift)});
    }
  }
  return words;
}

Regs from_words(Emitter& out, std::span<const Reg> words, Dtype dtype, int count) {
  const int size = itemsize(dtype);
  Regs elements;
  for (int i = 0; i < count; ++i) {
    const Reg word = words[i * size / 4];
    if (size == 8) {
      elements.push_back(out.value({Kind::join, {word, words[2 * i + 1]}}, dtype));
    } else if (size == 4) {
      elements.push_back(out.bitcast(word, dtype));
    } else {
      elements.push_back(is_half(dtype) ? unpack(out, word, i % 2, dtype) : extract(out, word, i % (4 / size), dtype));
    }
  }
  return elements;
}

}  // namespace tegula::codegen
