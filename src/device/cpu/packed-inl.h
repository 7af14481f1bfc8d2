// Vector loops that dequantise packed rows in registers.
#if defined(TEGULA_CPU_PACKED_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TEGULA_CPU_PACKED_INL_H
#undef TEGULA_CPU_PACKED_INL_H
#else
#define TEGULA_CPU_PACKED_INL_H
#endif

#include <hwy/highway.h>

#include "device/cpu/elementwise-inl.h"
#include "device/cpu/packed_product.h"

HWY_BEFORE_NAMESPACE();
namespace tegula::cpu::HWY_NAMESPACE {

/// What a group's weights are made from, besides their codes.
enum class Factors : std::uint8_t { scale, scale_and_offset, scale_of_each_half };

template <class T>
HWY_INLINE const T* row_of(const Strided& plane, std::int64_t row) {
  return reinterpret_cast<const T*>(plane.data + row * plane.strides[0]);
}

/// Fills `rows.factors` with those of each group of one row, and `rows.zeros` with what each scale makes of code 0.
HWY_INLINE void find_factors(const PackedRows& rows, std::int64_t row) {
  using Half = hwy::float16_t;
  const Tag<float> tag;
  const Half* scales = row_of<Half>(rows.scales, row);
  const int each = rows.packing.offsets ? 2 : 1;
  const std::int64_t groups = rows.length / Packing::group;
  const Floats minus_zero = splat(static_cast<float>(-rows.packing.zero));
  const auto put = [&, factors = rows.factors, zeros = rows.zeros](std::int64_t i, Floats values) HWY_ATTR {
    hn::StoreU(values, tag, factors + i);
    if (each == 1) hn::StoreU(hn::Mul(values, minus_zero), tag, zeros + i);
  };
  if (!rows.packing.has_multipliers()) {
    const std::int64_t count = groups * each;
    for (std::int64_t i = 0; i < count; i += lanes) {
      const auto bits = hn::LoadN(Tag<std::uint16_t>(), row_of<std::uint16_t>(rows.scales, row) + i, count - i);
      put(i, hn::PromoteTo(tag, hn::BitCast(Tag<Half>(), bits)));
    }
    return;
  }
  const auto* multipliers = row_of<std::int8_t>(rows.multipliers, row);
  const int per_block = 2 * rows.packing.block / Packing::group;
  for (std::int64_t first = 0; first < 2 * groups; first += per_block, scales += each) {
    const auto both = hn::OddEven(hn::Set(Tag<std::uint16_t>(), hwy::BitCastScalar<std::uint16_t>(scales[each - 1])),
                                  hn::Set(Tag<std::uint16_t>(), hwy::BitCastScalar<std::uint16_t>(scales[0])));
    const Floats block = hn::PromoteTo(tag, hn::BitCast(Tag<Half>(), both));
    for (std::int64_t i = first; i < first + per_block; i += lanes) {
      const auto whole = hn::PromoteTo(Tag<std::int32_t>(), load<std::int8_t>(multipliers, i));
      put(i, hn::Mul(hn::ConvertTo(tag, whole), block));
    }
  }
}

template <int bits, Factors factors>
struct Dequantiser {
  static constexpr Packing planes{.bits = bits};
  static constexpr int high_bits = planes.high_words();
  static constexpr int vectors = Packing::group / lanes;
  static constexpr int factors_each = factors == Factors::scale ? 1 : 2;
  static constexpr int half = Packing::group / 2;

  /// The codes of a group from the one at `first` on.
  static HWY_INLINE Vector<Word> codes_at(const std::uint8_t* codes, const Word* high, int first) {
    const Tag<Word> tag;
    if constexpr (bits == 8) return hn::PromoteTo(tag, load<std::uint8_t>(codes, first));
    const Vector<Word> bytes = hn::PromoteTo(tag, load<std::uint8_t>(codes, first % half));
    const Vector<Word> low = first < half ? hn::And(bytes, hn::Set(tag, 15)) : hn::ShiftRight<4>(bytes);
    if constexpr (high_bits == 0) return low;
    // How far each lane's field is from bit 4, around the word.
    static constexpr auto turns = [] {
      std::array<Word, Packing::group> table{};
      for (int i = 0; i < Packing::group; ++i) table[i] = (i % 4 * 8 + i / 4 * high_bits % 8 - 4) & 31;
      return table;
    }();
    const Vector<Word> turned = hn::Ror(hn::Set(tag, high[first * high_bits / 32]), load<Word>(turns.data(), first));
    return hn::OrAnd(low, turned, hn::Set(tag, ((1 << high_bits) - 1) << 4));
  }

  /// Calls `take(position, number of the vector in its group, weights)` along one row.
  template <class Take>
  static HWY_INLINE void for_each_vector(const PackedRows& rows, std::int64_t row, const Take& take) {
    find_factors(rows, row);
    const auto* codes = row_of<std::uint8_t>(rows.codes, row);
    const Word* high = row_of<Word>(rows.high, row);
    const float* scales = rows.factors;
    const float* offsets = factors == Factors::scale_and_offset ? scales + 1 : rows.zeros;
    const std::int64_t length = rows.length;
    for (std::int64_t position = 0; position < length; position += Packing::group) {
      __builtin_prefetch(codes + 2048);
      TEGULA_UNROLL(8) for (int i = 0; i < vectors; ++i) {
        const int which = factors == Factors::scale_of_each_half ? i * lanes / half : 0;
        const auto whole = hn::BitCast(Tag<std::int32_t>(), codes_at(codes, high, i * lanes));
        take(position + i * lanes, i,
             hn::MulAdd(hn::ConvertTo(Tag<float>(), whole), splat(scales[which]), splat(offsets[which])));
      }
      codes += 4 * planes.code_words();
      high += high_bits;
      scales += factors_each;
      offsets += factors_each;
    }
  }

  static HWY_FLATTEN void multiply(const PackedRows& rows, std::int64_t first, std::int64_t count, const float* x,
                                   float* sums) {
    for (std::int64_t row = 0; row < count; ++row) {
      Floats parts[vectors];  // NOLINT(modernize-avoid-c-arrays): a template argument would lose its alignment.
      TEGULA_UNROLL(8) for (Floats& part : parts) part = splat(0);
      for_each_vector(rows, first + row, [&](std::int64_t position, int i, Floats weights) HWY_ATTR {
        parts[i] = hn::MulAdd(weights, load<float>(x, position), parts[i]);
      });
      TEGULA_UNROLL(8) for (int i = 1; i < vectors; ++i) parts[0] = hn::Add(parts[0], parts[i]);
      sums[row] += hn::ReduceSum(Tag<float>(), parts[0]);
    }
  }

  static HWY_FLATTEN void unpack(const PackedRows& rows, std::int64_t first, std::int64_t count, float* out) {
    for (std::int64_t row = 0; row < count; ++row, out += rows.length) {
      for_each_vector(rows, first + row, [out](std::int64_t position, int, Floats weights) HWY_ATTR {
        hn::StoreU(weights, Tag<float>(), out + position);
      });
    }
  }

  static PackedLoops loops() { return {&multiply, &unpack}; }
};

template <int bits>
PackedLoops packed_loops_of(const Packing& packing) {
  if (packing.offsets) return Dequantiser<bits, Factors::scale_and_offset>::loops();
  if (packing.has_multipliers()) return Dequantiser<bits, Factors::scale_of_each_half>::loops();
  return Dequantiser<bits, Factors::scale>::loops();
}

inline PackedLoops vector_packed(const Packing& packing) {
  switch (packing.bits) {
    case 4: return packed_loops_of<4>(packing);
    case 5: return packed_loops_of<5>(packing);
    case 6: return packed_loops_of<6>(packing);
    default: return packed_loops_of<8>(packing);
  }
}

}  // namespace tegula::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
