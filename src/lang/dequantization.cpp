#include "lang/dequantization.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>

#include "core/bits.h"
#include "core/extent.h"
#include "core/text.h"
#include "lang/recorder.h"

namespace tegula::lang {
namespace {

using ir::Dequantization;

constexpr std::int64_t each_byte = 0x01010101;

Tile tile(Value value) { return Recorder::current().tile(value); }

Tile count_along(const Shape& shape) { return astype(iota(shape, 0), uint32); }

Shape shape_of(const Dequantization& x) {
  const Tile codes = tile(x.codes);
  return {codes.shape(0), codes.shape(1) * 8 * itemsize(codes.dtype()) / x.format.bits};
}

/// Words, and where each code starts in its own. They broadcast to a shape that has the codes in order.
struct Fields {
  Tile words, start;
};

/// The axes are [row, run of words, run of bytes in a word, field of a byte, word of the run, byte of the run].
Fields fields_of(const Tile& codes, int bits, int interleave) {
  const std::int64_t size = itemsize(codes.dtype());
  const std::int64_t bytes = std::min<std::int64_t>(interleave, size), words = interleave / bytes;
  const Tile byte = count_along({size / bytes, 1, 1, 1}) * bytes + count_along({bytes});
  return {reshape(astype(codes, uint32), {codes.shape(0), codes.shape(1) / words, 1, 1, words, 1}),
          byte * 8 + count_along({8 / bits, 1, 1}) * bits};
}

/// A code to each byte, so that one operation serves four: [rows, words].
Tile spread_to_bytes(const Tile& codes, int bits, int interleave) {
  const std::int64_t rows = codes.shape(0), words = interleave / 4;
  const Tile runs = reshape(codes, {rows, codes.shape(1) / words, 1, words});
  const Tile bytes = runs >> count_along({8 / bits, 1}) * bits & ((1 << bits) - 1) * each_byte;
  return reshape(bytes, {rows, codes.shape(1) * 8 / bits});
}

Fields fields_of(const Dequantization& x) {
  const ir::CodeFormat& format = x.format;
  if (!x.high) return fields_of(tile(x.codes), format.bits, format.interleave);
  const Tile low = spread_to_bytes(tile(x.codes), format.bits, format.interleave);
  return fields_of(low | spread_to_bytes(tile(*x.high), format.high_bits, 4) << format.bits, 8, 4);
}

/// GPUs convert integers slowly. So each is set into the mantissa of the power of two for which its lowest bit counts
/// 1, and that power is then taken away. One shift serves all the codes of half a word.
Tile integers(const Dequantization& x, const Fields& fields) {
  const int bits = x.format.bits + x.format.high_bits;
  const int sign = x.format.encoding == Encoding::signed_integer ? 1 << (bits - 1) : 0;
  const Tile place = fields.start & 15, lower = place << 23;
  const auto at_place = [&](int number) { return astype(number, uint32) << place; };
  const Tile code = fields.words >> (fields.start & 16) & at_place((1 << bits) - 1);
  const Tile power = tile(x.magic) - lower;
  const Tile biased = sign != 0 ? code ^ (power | at_place(sign)) : code | power;
  return bitcast(biased, float32) -
         bitcast(Dequantization::whole_numbers - lower + at_place(x.format.zero + sign), float32);
}

/// Each `code - zero` as a float32, in order but in any shape.
Tile decode(const Dequantization& x) {
  const Fields fields = fields_of(x);
  if (x.format.is_int8()) return astype(astype(fields.words, int32) << astype(24 - fields.start, int32) >> 24, float32);
  if (!x.table && !x.format.is_float8()) return integers(x, fields);
  const Tile code = fields.words >> fields.start & ((1 << (x.format.bits + x.format.high_bits)) - 1);
  if (x.table) return gather(tile(*x.table), reshape(astype(code, int32), {element_count(code.shape())}));
  const Dtype dtype = x.format.encoding == Encoding::e4m3fn ? float8_e4m3fn : float8_e5m2;
  return astype(bitcast(astype(code, uint8), dtype), float32);
}

Tile expand(const Dequantization& x) {
  const Shape shape = shape_of(x);
  const Tile scales = expand_dims(tile(x.scales), 2);
  const Tile blocks = reshape(decode(x), {shape[0], scales.shape(1), shape[1] / scales.shape(1)});
  return reshape(x.offsets ? fma(blocks, scales, expand_dims(tile(*x.offsets), 2)) : blocks * scales, shape);
}

/// Lets a pass write in the tile language: appends to `ops` what `body` records, whose result becomes that of `op`.
void record_in_place(ir::Kernel& kernel, const ir::Op& op, std::vector<ir::Op>& ops,
                     const std::function<Tile()>& body) {
  const Target any;
  Recorder recorder(any, kernel.index_dtype);
  std::swap(recorder.call().kernel.types, kernel.types);
  recorder.pin(op.location);
  const Scope scope = recorder.open(Opcode::if_);
  recorder.append({Opcode::reshape, {recorder.value(body())}, op.results});
  std::ranges::move(recorder.close(scope).region.ops, std::back_inserter(ops));
  std::swap(recorder.call().kernel.types, kernel.types);
}

/// The power of two in whose mantissa the lowest bit counts 1.
int least_whole(Dtype half) { return half == float16 ? 1 << 10 : 1 << 7; }

/// What `decode_in_pairs` adds to each code.
int bias_of_pairs(const Dequantization& x, Dtype half) { return x.table ? 0 : least_whole(half) + x.format.zero; }

/// As `decode`, but with a bias, and exact in `half`.
Tile decode_in_pairs(const Dequantization& x, Dtype half) {
  constexpr std::int64_t each_half = 0x00010001;
  const Fields fields = fields_of(x);
  const Tile place = fields.start & 15;
  const auto own_half = [&](const Tile& pairs) { return bitcast(astype(pairs >> (fields.start & 16), uint16), half); };
  if (x.format.encoding == Encoding::e2m1) {
    // With its two bits of exponent as the lowest of the half's, it is too small by the difference of their biases.
    const int top = half == float16 ? 9 : 6, exponent_bias = half == float16 ? 15 : 127;
    const Tile magnitudes = where(place <= top, fields.words << (top - place), fields.words >> (place - top));
    const Tile pairs = (magnitudes & (7 * each_half << top)) | (fields.words << (12 - place) & 0x8000 * each_half);
    return astype(own_half(pairs) * std::ldexp(1.0, exponent_bias - 1), float32);
  }
  const auto powers = static_cast<std::int64_t>(to_bits(least_whole(half), half)) * each_half;
  const Tile codes = fields.words >> place & ((1 << (x.format.bits + x.format.high_bits)) - 1) * each_half;
  return astype(own_half(codes | (tile(x.magic) ^ (powers ^ Dequantization::whole_numbers))), float32);
}

// With the factors outside the sums, an integer costs a mask, a subtraction and a multiply-add.
Tile dots_in_parts(const Tile& row, const Dequantization& weights, std::optional<Dtype> half) {
  const Shape shape = shape_of(weights);
  const std::int64_t rows = shape[0], length = shape[1], blocks = tile(weights.scales).shape(1);
  const std::int64_t part = std::gcd(length, 8 * 16 / weights.format.bits);
  // Short sums leave a thread several to work on at once.
  const std::int64_t terms = std::gcd(length / blocks, half ? std::min<std::int64_t>(part, 32) : 16),
                     sums = length / blocks / terms;
  const auto add_up = [](const Tile& x) { return sum(x, {.axis = -1}); };
  const auto by_block = [](Value factors) { return expand_dims(tile(factors), 2); };

  const Tile values = reshape(astype(row, float32), {1, blocks, sums, terms});
  const Tile codes = half ? decode_in_pairs(weights, *half) : decode(weights);
  Tile products = add_up(reshape(codes, {rows, blocks, sums, terms}) * values);
  const Tile totals = add_up(values);
  if (const int bias = half ? bias_of_pairs(weights, *half) : 0; bias != 0) products = products - totals * bias;
  const Tile scaled = products * by_block(weights.scales);
  const Tile whole = weights.offsets ? fma(totals, by_block(*weights.offsets), scaled) : scaled;
  return add_up(transpose(reshape(whole, {rows, length / part, part / terms}), {1, 0, 2}));
}

}  // namespace

Tile partial_dots_transposed(const Tile& row, const Dequantization& weights) { return dots_in_parts(row, weights, {}); }

}  // namespace tegula::lang

namespace tegula::ir {

Dequantization Dequantization::of(const Op& op) {
  const auto attribute = [&](int index) { return static_cast<int>(op.attributes.at(index)); };
  std::size_t next = 3;
  const auto operand_if = [&](int flag) {
    return attribute(flag) != 0 ? std::optional(op.operands.at(next++)) : std::nullopt;
  };
  return {{attribute(0), attribute(1), attribute(2), static_cast<lang::Encoding>(attribute(3)), attribute(4)},
          op.operands.at(0),
          op.operands.at(1),
          op.operands.at(2),
          operand_if(5),
          operand_if(1),
          operand_if(6)};
}

std::vector<Value> Dequantization::operands() const {
  std::vector<Value> values{codes, scales, magic};
  for (const std::optional<Value>& value : {offsets, high, table}) {
    if (value) values.push_back(*value);
  }
  return values;
}

std::vector<std::int64_t> Dequantization::attributes() const {
  const auto& [bits, high_bits, interleave, encoding, zero] = format;
  return {bits, high_bits, interleave, static_cast<int>(encoding), zero, offsets ? 1 : 0, table ? 1 : 0};
}

bool has_dequantize(const Kernel& kernel) {
  bool found = false;
  walk(kernel.body, [&](const Op& op) { found = found || op.code == Opcode::dequantize; });
  return found;
}

void expand_dequantize(Kernel& kernel, const Op& op, std::vector<Op>& ops) {
  lang::record_in_place(kernel, op, ops, [&] { return lang::expand(Dequantization::of(op)); });
}

void expand_dequantized_dot(Kernel& kernel, const Op& dot, const Dequantization& weights, std::optional<Dtype> half,
                            std::vector<Op>& ops) {
  const std::size_t first = ops.size();
  lang::record_in_place(kernel, dot, ops, [&] {
    const lang::Tile parts = lang::dots_in_parts(lang::tile(dot.operands[0]), weights, half);
    // As a product, the sum of the parts is put off until the end of a loop.
    return lang::dot(lang::full({1, parts.shape(0)}, 1, float32), parts, lang::tile(dot.operands[2]));
  });
  for (Op& op : std::span(ops).subspan(first)) {
    // Only the runs of terms have a fourth axis.
    if (half && op.code == Opcode::reduce && op.attributes[0] == 3) op.text = str(*half);
  }
}

bool fit_in_pairs(const Kernel& kernel, const Dequantization& weights) {
  const CodeFormat& format = weights.format;
  const bool are_integers = !weights.table && format.encoding == lang::Encoding::unsigned_integer;
  return (are_integers ? format.bits + format.high_bits < 8
                       : format.encoding == lang::Encoding::e2m1 && !weights.high) &&
         format.interleave >= 4 && kernel.type(weights.codes).dtype == uint32;
}

const MatrixInstruction* row_product_instruction(std::span<const MatrixInstruction> instructions, Dtype dtype) {
  constexpr auto row = FragmentLayout::row;
  constexpr auto column = FragmentLayout::column;
  const std::vector lanes{column(1), column(2), row(0), row(1), row(2)};
  const auto found = std::ranges::find_if(instructions, [&](const MatrixInstruction& mma) {
    return is_half(dtype) && mma.left == dtype && mma.right == dtype && mma.m == 16 && mma.k == 16 &&
           mma.a.threads == lanes && mma.a.elements[0] == column(0) &&
           mma.b.threads == std::vector{row(1), row(2), column(0), column(1), column(2)} &&
           mma.b.elements[0] == row(0) && mma.c.threads == lanes && mma.c.elements[0] == column(0);
  });
  return found == instructions.end() ? nullptr : &*found;
}

std::optional<Dtype> half_of_terms(const Op& op) {
  if (op.code != Opcode::reduce || op.text.empty()) return {};
  return op.text == str(float16) ? float16 : bfloat16;
}

}  // namespace tegula::ir
