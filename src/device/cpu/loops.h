// The innermost loops, which all of a kernel's arithmetic comes down to.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>

#include "device/cpu/extensions.h"
#include "device/cpu/strided.h"
#include "lang/opcode.h"

namespace tegula::cpu {

struct MicroKernel;
struct OperandLoops;
struct PackedFormat;
struct PackedLoops;

/// An elementwise operation on `count` adjacent elements. `out` may be an operand whose elements have its size.
using Loop = void (*)(void* out, const void* a, const void* b, const void* c, std::int64_t count);

/// The third operand of a `Loop` that takes steps of Horner's rule: `a = a * b + term`, for each term in turn.
struct HornerTerms {
  int count;
  std::array<float, 15> values;
};

/// Reduces `count` adjacent numbers, at least one.
using Fold = float (*)(const float* row, std::int64_t count);

/// Memory that a step may use while it runs.
inline constexpr std::int64_t work_bytes = 512 << 10;

/// `sum` [m, n], which is dense, gains the product of `a` [m, k] and `b` [k, n].
struct Product {
  const Strided& a;
  const Strided& b;
  std::byte* sum;
  std::int64_t m, n, k;
  std::byte* work;
};
using Multiply = void (*)(const Product&);
using DotLoop = std::function<void(const Product&)>;

/// The loops of one instruction set. Each member gives null for what it leaves to the portable loops.
struct InstructionSet {
  const char* name;
  int vector_bytes;
  Extensions extensions;
  /// `from` is the dtype of the last operand. An `add` from float32 to float64 has a first operand of float64.
  Loop (*loop)(ir::Opcode code, Dtype from, Dtype to);
  Loop horner;
  /// Has `add`, `minimum` and `maximum`.
  Fold (*fold)(ir::Opcode code);
  /// Has float32 and the halves.
  Multiply (*multiply)(Dtype operands);
  /// Has bytes and int16, and with its extension bfloat16.
  MicroKernel (*micro_kernel)(Dtype left, Dtype right, const Extensions& extensions);
  OperandLoops (*operand_loops)(Dtype dtype, int packed_itemsize);
  /// Has all that `has_packed_loops` names.
  PackedLoops (*packed)(const PackedFormat& format);
};

/// The best that this processor has, or the one that the library was built to assume.
InstructionSet instruction_set(bool baseline);

/// The best loop for `count` elements. That of `broadcast` repeats its operand's first element. Narrow floats have only
/// that, `select`, `bitcast`, and casts to float32 and from wider floats.
Loop find_loop(const InstructionSet& set, ir::Opcode code, Dtype from, Dtype to, std::int64_t count);
Multiply find_multiply(const InstructionSet& set, Dtype operands);

}  // namespace tegula::cpu
