// Here the weights of a tile have the axes [row, group, half of the group, word of the half, byte of the word].
#include "lang/packed.h"

#include "lang/recorder.h"

namespace tegula::lang {
namespace {

constexpr std::int64_t each_byte = 0x01010101;

/// Bytes `[begin, end)` of each row. Both are multiples of `run` elements of `dtype`.
View plane(const Operand& words, Dtype dtype, std::int64_t begin, std::int64_t end, std::int64_t run = 1) {
  const auto place = [&](std::int64_t bytes) { return assume_multiple(index_parameter(bytes / itemsize(dtype)), run); };
  return input(words).reinterpret(dtype).narrow(-1, place(begin), place(end - begin));
}

Shape rows_and_groups(const PackedTile& weights, const Shape& rest = {}) {
  Shape shape{weights.codes.shape(0), weights.codes.shape(1) / weights.packing.code_words()};
  shape.insert(shape.end(), rest.begin(), rest.end());
  return shape;
}

Tile count_along(const Shape& shape) { return astype(iota(shape, 0), uint32); }

/// Four codes to a word, one in each byte. Those of four bits stay in their half of it.
Tile code_bytes(const PackedTile& weights) {
  const int high_bits = weights.packing.high_words();
  Tile words = reshape(weights.codes, rows_and_groups(weights, {weights.packing.code_words() / 4, 4, 1}));
  if (high_bits == 0) return words;
  const Tile half = count_along({2, 1, 1});
  const Tile field = half * 4 + count_along({4, 1});
  const Tile high = reshape(*weights.high, rows_and_groups(weights, {high_bits, 1, 1})) >> (field * high_bits & 7);
  return (words >> half * 4 & 15 * each_byte) | (high & ((1 << high_bits) - 1) * each_byte) << 4;
}

/// Each `code - zero`. GPUs convert integers slowly, so a code is set into the mantissa of the power of two for which
/// its lowest bit counts 1, and that power is then taken away.
Tile code_values(const PackedTile& weights) {
  constexpr int mantissa_bits = 23, whole_numbers = (127 + mantissa_bits) << mantissa_bits;
  const Packing& packing = weights.packing;
  const Tile byte = count_along({4});
  const Tile place = (byte & 1) * 8 + count_along({packing.bits == 4 ? 2 : 1, 1, 1}) * 4;
  const Tile lower = place << mantissa_bits;
  const auto at_place = [&](int number) { return full({4}, number, uint32) << place; };
  // An instruction holds one constant. With the power in a register, masking and setting are one instruction.
  const Tile power = parameter(whole_numbers, uint32) - lower;
  const Tile bits = (code_bytes(weights) >> (byte & 2) * 8 & at_place((1 << packing.bits) - 1)) | power;
  return bitcast(bits, float32) - bitcast(whole_numbers - lower + at_place(packing.zero), float32);
}

/// Both broadcast to [row, group, half, 1, 1].
struct Factors {
  Tile scale;
  std::optional<Tile> offset;
};

Factors factors_of(const PackedTile& weights) {
  const Shape groups = rows_and_groups(weights, {1, 1, 1});
  const std::int64_t blocks = weights.scales.shape(1);
  const Tile scales =
      reshape(broadcast_to(expand_dims(weights.scales, 2), {groups[0], blocks, groups[1] / blocks}), groups);
  const auto low_half = [](const Tile& bits) { return astype(bitcast(astype(bits, uint16), float16), float32); };
  const auto multiplied = [&](const Tile& factor, const Tile& which) {
    if (!weights.multipliers) return factor;
    const Tile pair = astype(reshape(*weights.multipliers, groups), int32);
    return factor * astype(pair << (24 - 8 * astype(which, int32)) >> 24, float32);
  };
  if (!weights.packing.offsets) return {multiplied(low_half(scales), iota({2, 1, 1}, 0))};
  return {multiplied(low_half(scales), 0), multiplied(low_half(scales >> 16), 1)};
}

/// The sum of each half of a group, as [row, group, half, 1, 1].
Tile sum_halves(const Tile& terms) {
  const std::int64_t rows = terms.shape(0), groups = terms.shape(1);
  return reshape(sum(reshape(terms, {rows, groups, 2, 16}), {.axis = 3}), {rows, groups, 2, 1, 1});
}

Tile record_dot(const Tile& a, const PackedTile& weights, const Tile& sum) {
  Recorder& recorder = Recorder::current();
  std::vector<Value> operands{recorder.value(a, float32)};
  for (const Tile& tile : {weights.codes, sum, weights.high.value_or(weights.codes), weights.scales,
                           weights.multipliers.value_or(weights.codes)}) {
    operands.push_back(recorder.value(tile));
  }
  const auto& [bits, zero, block, offsets] = weights.packing;
  return recorder.tile(recorder.emit(Opcode::dot, operands, {float32, sum.shape()}, {bits, zero, block, offsets}));
}

}  // namespace

PackedView::PackedView(const Operand& words, const Packing& packing, std::int64_t length)
    : packing_(packing),
      codes_(input(bindings(words, packing, length).front())),
      high_(codes_),
      scales_(codes_),
      multipliers_(codes_) {
  const Packing::Row row = packing.row(length);
  if (packing.high_words() > 0) high_ = plane(words, uint32, row.high, row.scales, packing.high_words());
  scales_ = plane(words, packing.offsets ? uint32 : uint16, row.scales, row.multipliers);
  if (packing.has_multipliers()) {
    multipliers_ = plane(words, uint16, row.multipliers, row.multipliers + length / Packing::group * 2);
  }
}

std::vector<Operand> PackedView::bindings(const Operand& words, const Packing& packing, std::int64_t length) {
  Operand codes = words;
  codes.shape.back() = packing.row(length).high / itemsize(uint32);
  return {codes, words};
}

PackedTile PackedView::load(std::vector<Tile> origin, std::int64_t rows, std::int64_t length,
                            const Tile& wanted) const {
  const Tile start = origin.back();
  const auto part = [&](const View& plane, int weights, int elements) {
    origin.pop_back();
    origin.push_back(start / weights * elements);
    return lang::load(plane, origin, {rows, ceil_div(length, weights) * elements}, {.mask = wanted});
  };
  const auto part_if = [&](bool present, const View& plane, int elements) {
    return present ? std::optional(part(plane, Packing::group, elements)) : std::nullopt;
  };
  return {packing_, part(codes_, Packing::group, packing_.code_words()),
          part_if(packing_.high_words() > 0, high_, packing_.high_words()), part(scales_, packing_.block, 1),
          part_if(packing_.has_multipliers(), multipliers_, 1)};
}

Tile unpack(const PackedTile& weights) {
  const Shape groups = rows_and_groups(weights);
  const auto [scale, offset] = factors_of(weights);
  const Tile values = offset ? fma(code_values(weights), scale, *offset) : code_values(weights) * scale;
  return reshape(values, {groups[0], groups[1] * Packing::group});
}

GroupedRow::GroupedRow(const Tile& row)
    : values_(reshape(astype(row, float32), {1, row.shape(1) / Packing::group, 2, 4, 4})), sums_(sum_halves(values_)) {}

// The factors stay outside the sums of the halves, which leaves a mask, a subtraction and a multiply-add to a weight.
Tile GroupedRow::partial_dots(const PackedTile& weights) const {
  const auto [scale, offset] = factors_of(weights);
  const Tile scaled = sum_halves(code_values(weights) * values_) * scale;
  const Tile halves = offset ? fma(sums_, *offset, scaled) : scaled;
  const std::int64_t rows = weights.codes.shape(0), vectors = weights.codes.shape(1) / 4;
  return sum(transpose(reshape(halves, {rows, vectors, 2 * halves.shape(1) / vectors}), {1, 0, 2}), {.axis = 2});
}

Tile dot_packed(const Tile& a, const PackedTile& weights, const Tile& sum) {
  if (!target().has_threads()) return record_dot(a, weights, sum);
  if (a.shape(0) == 1) {
    // As a product, the sum of the parts is put off until the end of a loop.
    const Tile parts = GroupedRow(a).partial_dots(weights);
    return dot(full({1, parts.shape(0)}, 1, float32), parts, sum);
  }
  const Dtype dtype = target().matrix_instruction(a.dtype(), a.dtype()) == nullptr ? float32 : a.dtype();
  return dot(a, transpose(astype(unpack(weights), dtype)), sum);
}

std::string to_string(const Packing& packing) {
  return str("bits=", packing.bits, ", zero=", packing.zero, ", block=", packing.block, ", offsets=", packing.offsets);
}

std::optional<Packing> packing_of(const ir::Op& dot) {
  if (dot.attributes.size() != 4) return {};
  const auto attribute = [&](int index) { return static_cast<int>(dot.attributes[index]); };
  return Packing{attribute(0), attribute(1), attribute(2), attribute(3) != 0};
}

}  // namespace tegula::lang
