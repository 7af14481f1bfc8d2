#include "lang/packed.h"

#include <array>
#include <numeric>

#include "lang/recorder.h"

namespace tegula::lang {
namespace {

constexpr std::array<float, 16> nonlinear_values{-127, -104, -83, -65, -49, -35, -22, -10,
                                                 1,    13,   25,  38,  53,  69,  89,  113};

/// Whether a thread loads neighbouring scales as one vector, where they are aligned.
bool loads_vectors_of_scales() { return target().has_threads() && target().has_addresses; }

/// Bytes `[begin, end)` of each row. Both are multiples of `run` elements of `dtype`.
View plane(const View& words, Dtype dtype, std::int64_t begin, std::int64_t end, std::int64_t run = 1) {
  if (loads_vectors_of_scales()) run = std::gcd(std::gcd(begin, end), 16) / itemsize(dtype);
  const auto place = [&](std::int64_t bytes) { return assume_multiple(index_parameter(bytes / itemsize(dtype)), run); };
  return words.reinterpret(dtype).narrow(-1, place(begin), place(end - begin));
}

Dtype unsigned_of(int bytes) { return bytes == 1 ? uint8 : bytes == 2 ? uint16 : uint32; }

bool has_nibble_multipliers(const Packing& packing) { return packing.offsets && packing.sub_block == 16; }

Dtype multiplier_dtype(const Packing& packing) {
  return has_nibble_multipliers(packing) ? uint8 : unsigned_of(packing.multiplier_bytes());
}

/// The scales for a `which` of 0, and the offsets for 1. With multipliers they are a quantised tile themselves.
Tile factors(const PackedTile& weights, int which) {
  const Packing& packing = weights.packing;
  if (packing.scales == Packing::Scales::e8m0) return weights.scales;
  if (packing.scales == Packing::Scales::float32) return bitcast(weights.scales, float32);
  const Tile of_blocks = bitcast(astype(weights.scales >> 16 * which, uint16), float16);
  if (!weights.multipliers) return of_blocks;
  const Tile& bits = *weights.multipliers;
  if (has_nibble_multipliers(packing)) return dequantize({.codes = bits >> 4 * which & 15, .scales = of_blocks});
  return dequantize({.codes = packing.offsets ? astype(bits >> 8 * which, uint8) : bits,
                     .scales = of_blocks,
                     .encoding = Encoding::signed_integer});
}

}  // namespace

QuantizedTile PackedTile::quantized() const {
  QuantizedTile weights{.codes = codes,
                        .scales = factors(*this, 0),
                        .zeros = packing.zero != 0 ? std::optional<Tile>(packing.zero) : std::nullopt,
                        .offsets = packing.offsets ? std::optional(factors(*this, 1)) : std::nullopt,
                        .bits = packing.low_bits(),
                        .interleave = packing.interleave(),
                        .high_bits = high};
  switch (packing.codes) {
    case Packing::Codes::integers: break;
    case Packing::Codes::nonlinear: weights.table = lookup_table(nonlinear_values); break;
    case Packing::Codes::e2m1: weights.encoding = Encoding::e2m1; break;
    case Packing::Codes::e4m3fn: weights.encoding = Encoding::e4m3fn; break;
    case Packing::Codes::e5m2: weights.encoding = Encoding::e5m2; break;
  }
  return weights;
}

PackedView::PackedView(const Operand& words, const Packing& packing, std::int64_t length)
    : PackedView{input(bindings(words, packing, length).front()), input(words), packing, length} {}

PackedView::PackedView(const View& codes, const View& words, const Packing& packing, std::int64_t length)
    : packing_(packing), codes_(codes), high_(codes), scales_(codes), multipliers_(codes) {
  const Packing::Row row = packing.row(length);
  if (packing.high_bits() > 0) high_ = plane(words, uint32, row.high, row.scales, packing.high_bits());
  // The last plane takes in the zeros that end the row, so that it is whole vectors.
  const bool takes_padding = packing.sub_block == 0 && loads_vectors_of_scales();
  scales_ = plane(words, unsigned_of(packing.scale_bytes()), row.scales, takes_padding ? row.end : row.multipliers);
  if (packing.sub_block != 0) {
    const std::int64_t end = row.multipliers + length / Packing::group * packing.multiplier_bytes();
    multipliers_ =
        plane(words, multiplier_dtype(packing), row.multipliers, end, has_nibble_multipliers(packing) ? 4 : 1);
  }
}

std::vector<Operand> PackedView::bindings(const Operand& words, const Packing& packing, std::int64_t length) {
  Operand codes = words;
  codes.shape.back() = packing.row(length).high / itemsize(uint32);
  return {codes, words};
}

PackedTile PackedView::load(std::vector<Tile> origin, std::int64_t rows, std::int64_t length,
                            const Tile& wanted) const {
  Recorder::current().require(
      length > 0 && length % Packing::group == 0 && (length % packing_.block == 0 || packing_.block % length == 0),
      "a packed tile's columns must be a multiple of ", packing_.block, " or a power of two from 32 up, not ", length);
  const Tile start = origin.back();
  const auto part = [&](const View& plane, int weights, int elements) {
    origin.pop_back();
    const std::int64_t width = ceil_div(length, weights) * elements;
    const Tile first = start / weights * elements;
    origin.push_back(loads_vectors_of_scales() ? assume_multiple(first, width) : first);
    return lang::load(plane, origin, {rows, width}, {.mask = wanted});
  };
  const auto part_if_any = [&](const View& plane, int elements) {
    return elements > 0 ? std::optional(part(plane, Packing::group, elements)) : std::nullopt;
  };
  return {packing_, part(codes_, Packing::group, packing_.low_bits()), part_if_any(high_, packing_.high_bits()),
          part(scales_, packing_.block, 1),
          part_if_any(multipliers_, packing_.multiplier_bytes() / itemsize(multipliers_.dtype()))};
}

std::string to_string(const Packing& packing) {
  return str("bits=", packing.bits, ", zero=", packing.zero, ", block=", packing.block, ", offsets=", packing.offsets,
             ", sub_block=", packing.sub_block, ", codes=", static_cast<int>(packing.codes),
             ", scales=", static_cast<int>(packing.scales));
}

}  // namespace tegula::lang
