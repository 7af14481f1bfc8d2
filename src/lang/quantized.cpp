// Checks a `QuantizedTile`, and records it in the one form that `dequantize` has in the IR.
#include "tegula/quantized.h"

#include <numeric>

#include "core/bits.h"
#include "core/extent.h"
#include "lang/arguments.h"
#include "lang/dequantization.h"
#include "lang/packed.h"

namespace tegula::lang {
namespace {

constexpr const char* name = "a quantised tile";

void expect(bool condition, const auto&... pieces) {
  if (!condition) Recorder::current().refuse(str(name, ": ", pieces...));
}

/// Gives the caller's line to all that is recorded while it lives.
class CallersLine {
 public:
  explicit CallersLine(const Where& where) : recorder_(Recorder::at(where)), was_pinned_(recorder_.set_pinned(true)) {}
  ~CallersLine() { recorder_.set_pinned(was_pinned_); }
  CallersLine(const CallersLine&) = delete;
  CallersLine& operator=(const CallersLine&) = delete;

 private:
  Recorder& recorder_;
  bool was_pinned_;
};

bool is_along_rows(const QuantizedTile& x) { return resolve_axis(Recorder::current(), name, x.axis, 2) == 1; }

Tile unsigned_words(const Tile& words) {
  const int size = itemsize(words.dtype());
  return bitcast(words, size == 1 ? uint8 : size == 2 ? uint16 : uint32);
}

Encoding encoding_of(const QuantizedTile& x) {
  const Dtype dtype = x.codes.dtype();
  if (x.encoding) return *x.encoding;
  if (x.table || x.bits != 8 || dtype == uint8 || itemsize(dtype) > 1) return Encoding::unsigned_integer;
  return dtype == int8 ? Encoding::signed_integer : dtype == float8_e4m3fn ? Encoding::e4m3fn : Encoding::e5m2;
}

/// 0, 0.5, 1, 1.5, 2, 3, 4 and 6, and their negatives.
Tile e2m1_table() {
  const Tile code = astype(iota({16}), uint32), magnitude = code & 7;
  const Tile bits = where(magnitude < 2, magnitude * (126 << 23), (magnitude << 22) + (126 << 23));
  return bitcast(bits | (code & 8) << 28, float32);
}

Tile from_e8m0(const Tile& scales) {
  const Tile exponent = astype(scales, uint32);
  // The top bit of the mantissa makes a subnormal of the least, and NaN of the greatest.
  return bitcast(exponent << 23 | where(((exponent + 1) & 254) == 0, astype(1 << 22, uint32), 0), float32);
}

/// As a float32 matrix with an element for each block of a matrix of `shape`.
Tile as_blocks(const char* what, const Tile& factors, const Shape& shape) {
  const Tile matrix = factors.ndim() == 0 ? reshape(astype(factors, float32), {1, 1}) : astype(factors, float32);
  expect(matrix.ndim() == 2 && shape[0] % matrix.shape(0) == 0 && shape[1] % matrix.shape(1) == 0, "the ", what,
         " have shape ", factors.shape(), ", which does not divide the matrix of ", shape, " into blocks");
  return matrix;
}

Tile repeat_to(const Tile& x, std::int64_t rows, std::int64_t columns) {
  const Shape from = x.shape();
  const Tile apart = reshape(x, {from[0], 1, from[1], 1});
  return reshape(broadcast_to(apart, {from[0], rows / from[0], from[1], columns / from[1]}), {rows, columns});
}

/// Records the operands of a `dequantize` that gives `x`, or its transpose if the codes are packed down the columns.
class Operands {
 public:
  explicit Operands(const QuantizedTile& x) : x_(x), recorder_(Recorder::current()), shape_(x.shape()) {
    add_codes();
    add_meaning();
    add_factors();
  }

  const ir::Dequantization& get() const { return result_; }
  Shape shape() const { return is_along_rows(x_) ? shape_ : Shape{shape_[1], shape_[0]}; }

 private:
  Tile by_rows(const Tile& matrix) const { return is_along_rows(x_) ? matrix : transpose(matrix); }

  void add_codes() {
    const Tile codes = by_rows(unsigned_words(x_.codes));
    const int size = itemsize(codes.dtype());
    const std::int64_t length = shape()[1], bytes = codes.shape(1) * size;
    expect(x_.interleave > 0 && x_.interleave == ceil_pow2(x_.interleave) && bytes % x_.interleave == 0,
           "the interleave must be a power of two that divides the ", bytes, " bytes of codes, not ", x_.interleave);
    result_.format = {.bits = x_.bits, .interleave = x_.interleave};
    result_.codes = recorder_.value(codes);
    if (!x_.high_bits) return;

    const Dtype dtype = x_.high_bits->dtype();
    expect(x_.bits < 8 && size == 4 && x_.interleave >= 4 && is_integer(dtype) && itemsize(dtype) == 4,
           "high bits need integers of 32 bits, and codes of under 8 bits with an interleave of at least 4");
    const Tile high = by_rows(unsigned_words(*x_.high_bits));
    expect(high.ndim() == 2 && high.shape(0) == codes.shape(0) &&
               (high.shape(1) * 32 == length || high.shape(1) * 16 == length),
           "high bits of shape ", x_.high_bits->shape(), " are not one or two for each element of ", shape_);
    result_.format.high_bits = static_cast<int>(high.shape(1) * 32 / length);
    result_.high = recorder_.value(high);
  }

  void add_meaning() {
    ir::CodeFormat& format = result_.format;
    const int bits = format.bits + format.high_bits;
    format.encoding = encoding_of(x_);
    expect(!format.is_float8() || bits == 8, "codes of FP8 have 8 bits, not ", bits);
    if (x_.table) {
      expect(!x_.encoding, "takes a table or an encoding, not both");
      expect(x_.table->shape() == Shape{1 << bits}, "codes of ", bits, " bits need a table of shape ", Shape{1 << bits},
             ", not ", x_.table->shape());
      result_.table = recorder_.value(*x_.table, float32);
    } else if (format.encoding == Encoding::e2m1) {
      expect(bits == 4, "codes of e2m1 have 4 bits, not ", bits);
      result_.table = recorder_.value(e2m1_table());
    }
    const bool masked = format.bits < 8 * itemsize(x_.codes.dtype());
    const bool hidden = masked && !result_.table && !format.is_int8() && !format.is_float8();
    const int magic = ir::Dequantization::whole_numbers;
    result_.magic = recorder_.value(hidden ? parameter(magic, uint32) : astype(magic, uint32));
  }

  /// A zero that costs nothing, since it joins what is subtracted from each integer anyway.
  std::optional<int> free_zero() const {
    if (x_.offsets || result_.table || result_.format.encoding != Encoding::unsigned_integer) return std::nullopt;
    const std::optional<std::int64_t> zero = known_integer(recorder_, *x_.zeros);
    return zero && *zero >= 0 && *zero <= 255 ? std::optional(static_cast<int>(*zero)) : std::nullopt;
  }

  void add_factors() {
    const Tile given = x_.scales.value_or(1.0);
    expect(is_floating(given.dtype()) || given.dtype() == uint8 || given.ndim() == 0,
           "the scales must be floats, or uint8 for E8M0, not ", given.dtype());
    const Tile scales = by_rows(as_blocks("scales", given.dtype() == uint8 ? from_e8m0(given) : given, shape_));
    std::optional<Tile> zeros, offsets;
    if (const std::optional<int> zero = x_.zeros ? free_zero() : 0) {
      result_.format.zero = *zero;
    } else {
      zeros = by_rows(as_blocks("zeros", *x_.zeros, shape_));
    }
    if (x_.offsets) offsets = by_rows(as_blocks("offsets", *x_.offsets, shape_));

    std::int64_t blocks = scales.shape(1);
    for (const std::optional<Tile>& other : {zeros, offsets}) blocks = std::lcm(blocks, other ? other->shape(1) : 1);
    const auto of_each_row = [&](const Tile& factors) { return repeat_to(factors, shape()[0], blocks); };
    const Tile scale = of_each_row(scales);
    result_.scales = recorder_.value(scale);
    if (zeros) offsets = fma(-of_each_row(*zeros), scale, of_each_row(offsets.value_or(lang::zeros({1, 1}, float32))));
    if (offsets) result_.offsets = recorder_.value(of_each_row(*offsets));
  }

  const QuantizedTile& x_;
  Recorder& recorder_;
  Shape shape_;
  ir::Dequantization result_;
};

/// `x` as a product of `rows` rows takes it, beside an operand of the dtype `other`.
Tile as_operand(const QuantizedTile& x, Dtype other, std::int64_t rows) {
  const bool by_unit =
      is_half(other) && rows > 1 && target().has_threads() && target().matrix_instruction(other, other) != nullptr;
  // The transpose comes last, where it is free.
  if (is_along_rows(x)) return astype(dequantize(x), by_unit ? other : float32);
  return transpose(as_operand(transpose(x), other, rows));
}

}  // namespace

Shape QuantizedTile::shape(Where where) const {
  const CallersLine line(where);
  const Dtype dtype = codes.dtype();
  expect(codes.ndim() == 2 && (is_integer(dtype) || is_float8(dtype)) && itemsize(dtype) <= 4,
         "the codes must be a matrix of integers of up to 32 bits, or of FP8, not ",
         to_string(Type{dtype, codes.shape()}));
  expect(bits == 1 || bits == 2 || bits == 4 || bits == 8, "codes have 1, 2, 4 or 8 bits, not ", bits);
  Shape extents = codes.shape();
  extents[is_along_rows(*this) ? 1 : 0] *= 8 * itemsize(dtype) / bits;
  require_tile_shape(Recorder::current(), name, extents);
  return extents;
}

QuantizedTile transpose(const QuantizedTile& x, Where where) {
  const CallersLine line(where);
  QuantizedTile turned = x;
  turned.codes = transpose(x.codes);
  for (std::optional<Tile>* part : {&turned.scales, &turned.zeros, &turned.offsets, &turned.high_bits}) {
    if (*part && (*part)->ndim() > 0) *part = transpose(**part);
  }
  turned.axis = is_along_rows(x) ? 0 : 1;
  return turned;
}

Tile dequantize(const QuantizedTile& x, Where where) {
  const CallersLine line(where);
  const Operands operands(x);
  Recorder& recorder = Recorder::current();
  const Tile rows = recorder.tile(recorder.emit(Opcode::dequantize, operands.get().operands(),
                                                {float32, operands.shape()}, operands.get().attributes()));
  return is_along_rows(x) ? rows : transpose(rows);
}

Tile dot(const Tile& a, const QuantizedTile& b, const std::optional<Tile>& sum, Where where) {
  const CallersLine line(where);
  return dot(a, as_operand(b, a.dtype(), a.ndim() == 2 ? a.shape(0) : 1), sum);
}

Tile dot(const QuantizedTile& a, const Tile& b, const std::optional<Tile>& sum, Where where) {
  const CallersLine line(where);
  return dot(as_operand(a, b.dtype(), a.shape()[0]), b, sum);
}

Tile partial_dots(const Tile& a, const QuantizedTile& b, Where where) {
  const CallersLine line(where);
  const Operands operands(b);
  Recorder::current().require(a.shape() == Shape{1, b.shape()[0]} && !is_along_rows(b),
                              "partial_dots: needs shapes [1, k] and [k, n], with the codes packed along k, not ",
                              a.shape(), " and ", b.shape(), ", packed along axis ", is_along_rows(b) ? 1 : 0);
  return partial_dots_transposed(a, operands.get());
}

QuantizedTile load_packed(const View& words, std::string_view type, std::int64_t length,
                          const std::vector<Tile>& origin, const Shape& shape, Where where) {
  const CallersLine line(where);
  const Recorder& recorder = Recorder::current();
  const Packing packing = packing_named(type);
  recorder.require(
      words.dtype() == uint32 && words.ndim() >= 2 && std::ssize(origin) == words.ndim() && origin.back().ndim() == 0,
      "load_packed: needs matrices of uint32, and an origin for each axis, of which the last is a scalar");
  recorder.require(packing.holds(length), "load_packed: rows of ", type, " are blocks of ", packing.block,
                   ", so their length cannot be ", length);
  recorder.require(shape.size() == 2, "load_packed: a tile is a matrix, and cannot have shape ", shape);
  const std::int64_t columns = shape[1];
  const Packing::Row row = packing.row(length);
  check(words.shape(-1) == row.end / 4,
        str("load_packed: rows of ", length, " weights of ", type, " have ", row.end / 4, " words, not {}"),
        {words.shape(-1)});
  check(origin.back() % columns == 0, str("load_packed: a tile of ", columns, " columns cannot start at column {}"),
        {origin.back()});
  return PackedView(words.narrow(-1, 0, row.high / 4), words, packing, length)
      .load(origin, shape[0], columns)
      .quantized();
}

Tile lookup_table(std::span<const float> values, Where where) {
  const CallersLine line(where);
  const Tile position = iota({std::ssize(values)});
  Tile table = zeros(position.shape(), float32);
  for (int i = 0; i < std::ssize(values); ++i) table = lang::where(position == i, values[i], table);
  return table;
}

}  // namespace tegula::lang
