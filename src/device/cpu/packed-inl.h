// Vector loops that dequantise packed rows in registers.
#if defined(TEGULA_CPU_PACKED_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TEGULA_CPU_PACKED_INL_H
#undef TEGULA_CPU_PACKED_INL_H
#else
#define TEGULA_CPU_PACKED_INL_H
#endif

#include <hwy/highway.h>

#include "core/extent.h"
#include "device/cpu/elementwise-inl.h"
#include "device/cpu/packed_product.h"

HWY_BEFORE_NAMESPACE();
namespace tegula::cpu::HWY_NAMESPACE {

template <class T>
HWY_INLINE const T* row_of(const PackedRows& rows, int plane, std::int64_t row) {
  return reinterpret_cast<const T*>(rows.planes[plane].data + row * rows.planes[plane].strides[0]);
}

HWY_INLINE Floats from_integers(Vector<Word> words) {
  return hn::ConvertTo(Tag<float>(), hn::BitCast(Tag<std::int32_t>(), words));
}

HWY_INLINE Floats from_float16(Vector<std::uint16_t> bits) {
  return hn::PromoteTo(Tag<float>(), hn::BitCast(Tag<hwy::float16_t>(), bits));
}

/// Writes whole vectors. `convert` gets each number in the top bits of a word.
template <class Source, class Convert>
HWY_INLINE void read_words(const BitField& field, const Source* from, float* to, const Convert& convert) {
  const Tag<Word> tag;
  const auto above = hn::Set(tag, 32 - field.shift - field.bits);
  const auto put = [&](std::int64_t i, Vector<Source> words) HWY_ATTR {
    if constexpr (sizeof(Source) == 4) {
      hn::StoreU(convert(hn::Shl(words, above)), Tag<float>(), to + i);
    } else {
      hn::StoreU(convert(hn::Shl(hn::PromoteTo(tag, words), above)), Tag<float>(), to + i);
    }
  };
  const std::int64_t count = field.count;
  std::int64_t i = 0;
  for (; i + lanes <= count; i += lanes) put(i, load<Source>(from, i));
  if (i < count) put(i, hn::LoadN(Tag<Source>(), from + i, count - i));
}

/// Calls `visit` with the words of one row of the field's plane.
HWY_INLINE void with_words(const BitField& field, const PackedRows& rows, std::int64_t row, const auto& visit) {
  switch (field.word_bytes) {
    case 1: return visit(row_of<std::uint8_t>(rows, field.plane, row));
    case 2: return visit(row_of<std::uint16_t>(rows, field.plane, row));
    default: return visit(row_of<Word>(rows, field.plane, row));
  }
}

template <class Source>
HWY_INLINE void read_floats(const BitField& field, const Source* from, float* to) {
  using Words = Vector<Word>;
  if (field.dtype == float16) {
    return read_words(field, from, to, [](Words x) HWY_ATTR {
      return from_float16(hn::TruncateTo(Tag<std::uint16_t>(), hn::ShiftRight<16>(x)));
    });
  }
  const Words own = hn::Set(Tag<Word>(), ~0U << (32 - field.bits));
  read_words(field, from, to, [own](Words x) HWY_ATTR { return hn::BitCast(Tag<float>(), hn::And(x, own)); });
}

/// `get` gives a vector of integers. Each of `scales` serves 2 to the power of `run_bits` of them.
HWY_INLINE void scale_integers(const auto& get, std::size_t count, const float* scales, int run_bits, float* to) {
  const hn::CappedTag<float, Factors::least_run> tag;
  TEGULA_UNROLL(4) for (std::size_t i = 0; i < count; i += hn::Lanes(tag)) {
    hn::StoreU(hn::Mul(hn::ConvertTo(tag, get(i)), hn::Set(tag, scales[i >> run_bits])), tag, to + i);
  }
}

template <class Source>
HWY_INLINE void read_scaled_integers(const BitField& field, const Source* from, const float* scales, int run_bits,
                                     float* to) {
  const hn::CappedTag<std::int32_t, Factors::least_run> tag;
  const auto words = [=](std::size_t i) HWY_ATTR {
    const auto loaded = hn::LoadU(hn::Rebind<Source, decltype(tag)>(), from + i);
    if constexpr (sizeof(Source) == 4) {
      return hn::BitCast(tag, loaded);
    } else {
      return hn::PromoteTo(tag, loaded);
    }
  };
  const int shift = field.shift;
  if (field.dtype == int8) {
    const auto signed_bytes = [=](std::size_t i)
                                  HWY_ATTR { return hn::ShiftRight<24>(hn::ShiftLeftSame(words(i), 24 - shift)); };
    return scale_integers(signed_bytes, field.count, scales, run_bits, to);
  }
  const auto own = hn::Set(tag, (1 << field.bits) - 1);
  const auto fields = [=](std::size_t i) HWY_ATTR { return hn::And(hn::ShiftRightSame(words(i), shift), own); };
  scale_integers(fields, field.count, scales, run_bits, to);
}

inline HWY_NOINLINE HWY_FLATTEN void read_factors(const Factors& factors, const PackedRows& rows, std::int64_t row,
                                                  float* to) {
  const BitField& floats = factors.scales ? *factors.scales : factors.values;
  float* scales = factors.scales ? rows.spare : to;
  with_words(floats, rows, row, [&](const auto* words) HWY_ATTR { read_floats(floats, words, scales); });
  if (!factors.scales) return;
  const int run_bits = exact_log2(factors.values.count) - exact_log2(floats.count);
  with_words(factors.values, rows, row,
             [&](const auto* words) HWY_ATTR { read_scaled_integers(factors.values, words, scales, run_bits, to); });
}

/// Fills `rows.scales` and `rows.offsets` for one row. A zero becomes an offset.
inline HWY_NOINLINE void find_factors(const PackedRows& rows, std::int64_t row) {
  const PackedFormat& format = rows.format;
  read_factors(format.scales, rows, row, rows.scales);
  if (format.offsets) return read_factors(*format.offsets, rows, row, rows.offsets);
  if (format.codes.zero == 0) return;
  const Floats minus_zero = splat(static_cast<float>(-format.codes.zero));
  const float* scales = rows.scales;
  float* offsets = rows.offsets;
  for (std::int64_t i = 0, count = format.blocks(); i < count; i += lanes) {
    hn::StoreU(hn::Mul(load<float>(scales, i), minus_zero), Tag<float>(), offsets + i);
  }
}

// Each kind of codes below gives a vector of the numbers of a group, from the one at `first` on.

template <lang::Encoding encoding>
struct ByteCodes {
  static constexpr int bits = 8, high_bits = 0;

  explicit ByteCodes(const PackedRows& /*rows*/) {}

  HWY_INLINE Floats at(const std::uint8_t* codes, const Word* /*high*/, int first) const {
    using enum lang::Encoding;
    const Tag<std::uint16_t> halves;
    if constexpr (encoding == unsigned_integer) {
      return from_integers(hn::PromoteTo(Tag<Word>(), load<std::uint8_t>(codes, first)));
    } else if constexpr (encoding == signed_integer) {
      return hn::ConvertTo(Tag<float>(), hn::PromoteTo(Tag<std::int32_t>(), load<std::int8_t>(codes, first)));
    } else if constexpr (encoding == e5m2) {
      return from_float16(hn::ShiftLeft<8>(hn::PromoteTo(halves, load<std::uint8_t>(codes, first))));
    } else {
      // A float16 with these bits is 256 times smaller. Only NaN carries into the exponent's top bit.
      const auto extended = hn::PromoteTo(Tag<std::int16_t>(), load<std::int8_t>(codes, first));
      const auto half = hn::And(hn::ShiftLeft<7>(hn::BitCast(halves, extended)), hn::Set(halves, 0xbf80));
      const auto with_nan = hn::OrAnd(half, hn::Add(half, hn::Set(halves, 0x80)), hn::Set(halves, 0x4000));
      return hn::Mul(from_float16(with_nan), splat(256));
    }
  }
};

/// Fields of `bits` that are interleaved by 4, moved to bit `place`.
template <int bits, int place>
HWY_INLINE Vector<Word> interleaved_fields(const void* words, int first) {
  const Tag<Word> tag;
  // How far each lane's field is from its place, around the word.
  static constexpr auto turns = [] {
    std::array<Word, PackedFormat::group> table{};
    for (int i = 0; i < PackedFormat::group; ++i) table[i] = (i % 4 * 8 + i / 4 * bits % 8 - place) & 31;
    return table;
  }();
  Word word = 0;
  std::memcpy(&word, static_cast<const std::byte*>(words) + first * bits / 32 * sizeof word, sizeof word);
  return hn::And(hn::Ror(hn::Set(tag, word), load<Word>(turns.data(), first)),
                 hn::Set(tag, ((1 << bits) - 1) << place));
}

template <int interleave>
HWY_INLINE Vector<Word> nibbles(const std::uint8_t* codes, int first) {
  const Tag<Word> tag;
  if constexpr (interleave == 16) {
    const Vector<Word> bytes = hn::PromoteTo(tag, load<std::uint8_t>(codes, first % 16));
    return first < 16 ? hn::And(bytes, hn::Set(tag, 15)) : hn::ShiftRight<4>(bytes);
  } else {
    const hn::Repartition<std::uint64_t, Tag<Word>> pairs;
    const auto bytes = hn::PromoteTo(pairs, hn::LoadU(hn::Rebind<std::uint8_t, decltype(pairs)>(), codes + first / 2));
    return hn::And(hn::BitCast(tag, hn::Or(bytes, hn::ShiftLeft<28>(bytes))), hn::Set(tag, 15));
  }
}

template <int low_bits, int interleave, int further_bits = 0>
struct UnsignedCodes {
  static constexpr int bits = low_bits, high_bits = further_bits;

  explicit UnsignedCodes(const PackedRows& /*rows*/) {}

  HWY_INLINE Floats at(const std::uint8_t* codes, const Word* high, int first) const {
    Vector<Word> code;
    if constexpr (bits == 4) {
      code = nibbles<interleave>(codes, first);
    } else {
      code = interleaved_fields<bits, 0>(codes, first);
    }
    if constexpr (high_bits > 0) code = hn::Or(code, interleaved_fields<high_bits, bits>(high, first));
    return from_integers(code);
  }
};

/// Without a table, they are signed integers.
template <int interleave>
struct TableCodes {
  static constexpr int bits = 4, high_bits = 0;

  explicit TableCodes(const PackedRows& rows) {
    if (rows.format.table) std::memcpy(table.data(), rows.planes[*rows.format.table].data, sizeof table);
  }

  HWY_INLINE Floats at(const std::uint8_t* codes, const Word* /*high*/, int first) const {
    const Tag<float> tag;
    const auto index = hn::BitCast(Tag<std::int32_t>(), nibbles<interleave>(codes, first));
    if constexpr (lanes == 16) {
      return hn::TableLookupLanes(load<float>(table.data(), 0), hn::IndicesFromVec(tag, index));
    } else if constexpr (lanes == 8) {
      return hn::TwoTablesLookupLanes(tag, load<float>(table.data(), 0), load<float>(table.data(), 8),
                                      hn::IndicesFromVec(tag, index));
    } else {
      return hn::GatherIndex(tag, table.data(), index);
    }
  }

  std::array<float, 16> table{0, 1, 2, 3, 4, 5, 6, 7, -8, -7, -6, -5, -4, -3, -2, -1};
};

/// With `short_blocks`, a group is two blocks. Otherwise a block is whole groups.
template <class Codes, bool short_blocks>
struct Dequantiser {
  static constexpr int group = PackedFormat::group, vectors = group / lanes;

  /// Calls `take(position, number of the vector in its group, weights)` along one row.
  template <class Take>
  static HWY_INLINE void for_each_vector(const PackedRows& rows, const Codes& numbers, std::int64_t row,
                                         const Take& take) {
    find_factors(rows, row);
    const auto* codes = row_of<std::uint8_t>(rows, 0, row);
    const Word* high = row_of<Word>(rows, rows.format.high.value_or(0), row);
    const float *scales = rows.scales, *offsets = rows.offsets;
    const std::int64_t length = rows.format.length, blocks = rows.format.blocks();
    const int block_bits = short_blocks ? 4 : blocks == 1 ? 32 : exact_log2(length) - exact_log2(blocks);
    for (std::int64_t position = 0; position < length; position += group) {
      __builtin_prefetch(codes + 2048);
      TEGULA_UNROLL(8) for (int i = 0; i < vectors; ++i) {
        const std::int64_t block = (position >> block_bits) + (short_blocks ? i * lanes / 16 : 0);
        take(position + i * lanes, i,
             hn::MulAdd(numbers.at(codes, high, i * lanes), splat(scales[block]), splat(offsets[block])));
      }
      codes += 4 * Codes::bits;
      high += Codes::high_bits;
    }
  }

  static HWY_FLATTEN void multiply(const PackedRows& rows, std::int64_t first, std::int64_t count, const float* x,
                                   float* sums) {
    const Codes numbers(rows);
    for (std::int64_t row = 0; row < count; ++row) {
      Floats parts[vectors];  // NOLINT(modernize-avoid-c-arrays): a template argument would lose its alignment.
      TEGULA_UNROLL(8) for (Floats& part : parts) part = splat(0);
      for_each_vector(rows, numbers, first + row, [&](std::int64_t position, int i, Floats weights) HWY_ATTR {
        parts[i] = hn::MulAdd(weights, load<float>(x, position), parts[i]);
      });
      TEGULA_UNROLL(8) for (int i = 1; i < vectors; ++i) parts[0] = hn::Add(parts[0], parts[i]);
      sums[row] += hn::ReduceSum(Tag<float>(), parts[0]);
    }
  }

  static HWY_FLATTEN void unpack(const PackedRows& rows, std::int64_t first, std::int64_t count, float* out) {
    const Codes numbers(rows);
    for (std::int64_t row = 0; row < count; ++row, out += rows.format.length) {
      for_each_vector(rows, numbers, first + row, [out](std::int64_t position, int, Floats weights) HWY_ATTR {
        hn::StoreU(weights, Tag<float>(), out + position);
      });
    }
  }

  static PackedLoops loops() { return {&multiply, &unpack}; }
};

template <class Codes>
PackedLoops packed_loops_of(const PackedFormat& format) {
  const bool short_blocks = format.length < PackedFormat::group * format.blocks();
  return short_blocks ? Dequantiser<Codes, true>::loops() : Dequantiser<Codes, false>::loops();
}

inline PackedLoops vector_packed(const PackedFormat& format) {
  using enum lang::Encoding;
  const auto& [bits, high_bits, interleave, encoding, zero] = format.codes;
  if (bits == 8) {
    switch (encoding) {
      case signed_integer: return packed_loops_of<ByteCodes<signed_integer>>(format);
      case e4m3fn: return packed_loops_of<ByteCodes<e4m3fn>>(format);
      case e5m2: return packed_loops_of<ByteCodes<e5m2>>(format);
      default: return packed_loops_of<ByteCodes<unsigned_integer>>(format);
    }
  }
  if (format.table || encoding == signed_integer) {
    return interleave == 1 ? packed_loops_of<TableCodes<1>>(format) : packed_loops_of<TableCodes<16>>(format);
  }
  if (interleave == 1) return packed_loops_of<UnsignedCodes<4, 1>>(format);
  switch (bits + high_bits) {
    case 2: return packed_loops_of<UnsignedCodes<2, 4>>(format);
    case 3: return packed_loops_of<UnsignedCodes<2, 4, 1>>(format);
    case 4: return packed_loops_of<UnsignedCodes<4, 16>>(format);
    case 5: return packed_loops_of<UnsignedCodes<4, 16, 1>>(format);
    default: return packed_loops_of<UnsignedCodes<4, 16, 2>>(format);
  }
}

}  // namespace tegula::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
