// The vector loops of narrow products: packing, and the micro-kernels, which differ in one instruction.
#if defined(TEGULA_CPU_NARROW_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TEGULA_CPU_NARROW_INL_H
#undef TEGULA_CPU_NARROW_INL_H
#else
#define TEGULA_CPU_NARROW_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <type_traits>

#include "device/cpu/elementwise-inl.h"
#include "device/cpu/narrow_product.h"
#include "device/cpu/product-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tegula::cpu::HWY_NAMESPACE::narrow {

/// Operands are read this many elements at a time, which fill a vector as int16. A panel is as wide.
inline constexpr std::int64_t span = 2 * lanes;
template <class T>
using SpanTag = hn::Rebind<T, hn::ScalableTag<std::int16_t>>;
using Words = Vector<std::int32_t>;

template <class Packed, class T>
HWY_INLINE hn::Vec<SpanTag<Packed>> load_span(const T* from) {
  const auto elements = hn::LoadU(SpanTag<T>(), from);
  if constexpr (sizeof(T) == sizeof(Packed)) {
    return hn::BitCast(SpanTag<Packed>(), elements);
  } else {
    return hn::PromoteTo(SpanTag<Packed>(), elements);
  }
}

/// Zeros follow the first `count` elements, and memory is not read beyond those.
template <class Packed, class T>
HWY_INLINE hn::Vec<SpanTag<Packed>> load_span(const T* from, std::int64_t count) {
  if (HWY_LIKELY(count >= span)) return load_span<Packed>(from);
  std::array<T, span> padded{};
  if (count > 0) std::memcpy(padded.data(), from, count * sizeof(T));
  return load_span<Packed>(padded.data());
}

template <class T>
HWY_INLINE const T* run(const Runs& runs, std::int64_t index) {
  return reinterpret_cast<const T*>(runs.data + index * runs.step);
}

/// Runs are too short for the processor to prefetch them by itself, so packing asks for them this many ahead.
inline constexpr std::int64_t lead = 16;

template <class Packed, class T>
void pack_runs(Word* to, std::int64_t to_step, Runs from, std::int64_t depth) {
  const SpanTag<Packed> tag;
  const std::int64_t length = depth * static_cast<std::int64_t>(sizeof(Word) / sizeof(Packed));
  for (std::int64_t i = 0; i < from.count; ++i) {
    const T* source = run<T>(from, i);
    prefetch(from.data + (i + lead) * from.step, from.length * size_of<T>);
    auto* row = reinterpret_cast<Packed*>(to + i * to_step);
    std::int64_t p = 0;
    TEGULA_UNROLL(2) for (; p + span <= from.length; p += span) hn::StoreU(load_span<Packed>(source + p), tag, row + p);
    for (; p < length; p += span) hn::StoreU(load_span<Packed>(source + p, from.length - p), tag, row + p);
  }
}

template <class Packed, class T>
void interleave_runs(Panels to, Runs from, std::int64_t depth) {
  constexpr int per_word = sizeof(Word) / sizeof(Packed);
  const SpanTag<Packed> tag;
  for (std::int64_t p = 0; p < depth; ++p) {
    const std::int64_t first = p * per_word;
    for (std::int64_t i = first + lead; i < std::min(first + lead + per_word, from.count); ++i) {
      prefetch(from.data + i * from.step, from.length * size_of<T>);
    }
    Word* panel = to.data + p * to.width;
    const bool whole = first + per_word <= from.count;
    for (std::int64_t left = 0, within = 0; left < from.length; left += span, within += span) {
      if (within == to.width) panel += to.step, within = 0;
      auto* words = reinterpret_cast<Packed*>(panel + within);
      const auto interleave = [&](const auto& term) HWY_ATTR {
        if constexpr (per_word == 2) {
          hn::StoreInterleaved2(term(first), term(first + 1), tag, words);
        } else {
          hn::StoreInterleaved4(term(first), term(first + 1), term(first + 2), term(first + 3), tag, words);
        }
      };
      if (whole && left + span <= from.length) {
        interleave([&](std::int64_t i) HWY_ATTR { return load_span<Packed>(run<T>(from, i) + left); });
      } else {
        interleave([&](std::int64_t i) HWY_ATTR {
          return i < from.count ? load_span<Packed>(run<T>(from, i) + left, from.length - left) : hn::Zero(tag);
        });
      }
    }
  }
}

/// Each block of 16 bytes comes from four rows further down.
template <class D>
HWY_INLINE hn::Vec<D> load_blocks(D tag, const Word* from, std::int64_t step) {
  if constexpr (hn::MaxLanes(D()) == 4) {
    return hn::LoadU(tag, from);
  } else {
    constexpr hn::Half<D> half;
    return hn::Combine(tag, load_blocks(half, from + hn::MaxLanes(half) * step, step), load_blocks(half, from, step));
  }
}

inline void transpose_words(Word* to, std::int64_t to_step, const Word* from, std::int64_t from_step, std::int64_t rows,
                            std::int64_t columns) {
  const Tag<Word> tag;
  for (std::int64_t i = 0; i < rows; i += lanes) {
    for (std::int64_t j = 0; j < columns; j += 4) {
      const auto row = [&](int r) HWY_ATTR { return load_blocks(tag, from + (i + r) * from_step + j, from_step); };
      store_transposed(tag, row(0), row(1), row(2), row(3), to + j * to_step + i, to_step);
    }
  }
}

HWY_INLINE Words load_words(const Word* from) { return load<std::int32_t>(from, 0); }

/// Every processor has this. Bytes are widened for it, since the instruction for pairs of bytes saturates.
HWY_INLINE Words add_int16_pairs(Words accumulator, Words a, Words b) {
  const SpanTag<std::int16_t> pairs;
  return hn::Add(accumulator,
                 hn::WidenMulPairwiseAdd(Tag<std::int32_t>(), hn::BitCast(pairs, a), hn::BitCast(pairs, b)));
}

/// Takes `group` columns, `apart` from one another, from `first` on.
template <int rows, int group, class T>
HWY_INLINE void inner_products(Word* accumulator, const Word* a, std::int64_t a_step, const Runs& columns,
                               std::int64_t first, std::int64_t apart) {
  const Tag<std::int32_t> tag;
  Words parts[rows * group];  // NOLINT(modernize-avoid-c-arrays): a template argument would lose its alignment.
  TEGULA_UNROLL(8) for (Words& part : parts) part = hn::Zero(tag);
  const auto step = [&](std::int64_t p, auto... count) HWY_ATTR {
    TEGULA_UNROLL(4) for (int j = 0; j < group; ++j) {
      const Words b = hn::BitCast(tag, load_span<std::int16_t>(run<T>(columns, first + j * apart) + p, count...));
      TEGULA_UNROLL(2) for (int i = 0; i < rows; ++i) {
        parts[i * group + j] = add_int16_pairs(parts[i * group + j], load_words(a + i * a_step + p / 2), b);
      }
    }
  };
  std::int64_t p = 0;
  for (; p + span <= columns.length; p += span) step(p);
  if (p < columns.length) step(p, columns.length - p);
  TEGULA_UNROLL(8) for (int at = 0; at < rows * group; ++at) {
    accumulator[at / group * columns.count + first + at % group * apart] +=
        hn::ReduceSum(Tag<Word>(), hn::BitCast(Tag<Word>(), parts[at]));
  }
}

/// A group takes one column from each part of `b`, so that memory is read as a few long streams.
template <class T>
HWY_FLATTEN void multiply_by_columns(const SkinnyProduct& product) {
  const auto [accumulator, a, a_step, rows, columns] = product;
  constexpr int group = 4;
  const std::int64_t part = columns.count / group;
  for (std::int64_t j = 0; j < part; ++j) {
    std::int64_t i = 0;
    for (; i + 2 <= rows; i += 2) {
      inner_products<2, group, T>(accumulator + i * columns.count, a + i * a_step, a_step, columns, j, part);
    }
    if (i < rows) inner_products<1, group, T>(accumulator + i * columns.count, a + i * a_step, 0, columns, j, part);
  }
  for (std::int64_t j = part * group; j < columns.count; ++j) {
    for (std::int64_t i = 0; i < rows; ++i) {
      inner_products<1, 1, T>(accumulator + i * columns.count, a + i * a_step, 0, columns, j, 0);
    }
  }
}

/// Takes `height` rows of `b` from `top` on, and `count` of their columns from `left` on, or else a whole span.
template <int rows, class T, class... Count>
HWY_INLINE void outer_products(Word* accumulator, const Word* a, std::int64_t a_step, const Runs& b, std::int64_t top,
                               std::int64_t height, std::int64_t left, Count... count) {
  const Tag<std::int32_t> tag;
  const SpanTag<std::int16_t> pairs;
  Words parts[2 * rows];  // NOLINT(modernize-avoid-c-arrays)
  TEGULA_UNROLL(4) for (Words& part : parts) part = hn::Zero(tag);
  for (std::int64_t p = top; p < top + height; p += 2) {
    // An odd last row comes twice, and meets a zero the second time.
    const auto even = load_span<std::int16_t>(run<T>(b, p) + left, count...);
    const auto odd = load_span<std::int16_t>(run<T>(b, std::min(p + 1, b.count - 1)) + left, count...);
    const Words lower = hn::BitCast(tag, hn::InterleaveWholeLower(pairs, even, odd));
    const Words upper = hn::BitCast(tag, hn::InterleaveWholeUpper(pairs, even, odd));
    TEGULA_UNROLL(2) for (int i = 0; i < rows; ++i) {
      const Words terms = hn::Set(tag, static_cast<std::int32_t>(a[i * a_step + p / 2]));
      parts[2 * i] = add_int16_pairs(parts[2 * i], terms, lower);
      parts[2 * i + 1] = add_int16_pairs(parts[2 * i + 1], terms, upper);
    }
  }
  TEGULA_UNROLL(2) for (int i = 0; i < rows; ++i) {
    auto* to = reinterpret_cast<std::int32_t*>(accumulator + i * b.length + left);
    TEGULA_UNROLL(2) for (int half = 0; half < 2; ++half, to += lanes) {
      if constexpr (sizeof...(count) == 0) {
        hn::StoreU(hn::Add(hn::LoadU(tag, to), parts[2 * i + half]), tag, to);
      } else {
        const auto rest = static_cast<std::size_t>(std::max<std::int64_t>(b.length - left - half * lanes, 0));
        hn::StoreN(hn::Add(hn::LoadN(tag, to, rest), parts[2 * i + half]), tag, to, rest);
      }
    }
  }
}

template <class T>
HWY_FLATTEN void multiply_by_rows(const SkinnyProduct& product) {
  constexpr std::int64_t streams = 16;  // As many rows of `b` as the prefetcher can follow.
  const auto [accumulator, a, a_step, rows, b] = product;
  for (std::int64_t top = 0; top < b.count; top += streams) {
    const std::int64_t height = std::min(streams, b.count - top);
    for (std::int64_t left = 0; left < b.length; left += span) {
      const bool whole = left + span <= b.length;
      std::int64_t i = 0;
      for (; whole && i + 2 <= rows; i += 2) {
        outer_products<2, T>(accumulator + i * b.length, a + i * a_step, a_step, b, top, height, left);
      }
      for (; i < rows; ++i) {
        whole ? outer_products<1, T>(accumulator + i * b.length, a + i * a_step, 0, b, top, height, left)
              : outer_products<1, T>(accumulator + i * b.length, a + i * a_step, 0, b, top, height, left,
                                     b.length - left);
      }
    }
  }
}

template <class T>
OperandLoops loops_to_int16() {
  return {&pack_runs<std::int16_t, T>, &interleave_runs<std::int16_t, T>, &transpose_words, &multiply_by_columns<T>,
          &multiply_by_rows<T>};
}

inline OperandLoops operand_loops(Dtype dtype, int packed_itemsize) {
  using Byte = std::uint8_t;
  if (packed_itemsize == 1) return {&pack_runs<Byte, Byte>, &interleave_runs<Byte, Byte>, &transpose_words};
  if (itemsize(dtype) == 2) return loops_to_int16<std::int16_t>();
  return dtype == int8 ? loops_to_int16<std::int8_t>() : loops_to_int16<Byte>();
}

/// Holds `rows` rows of accumulators in registers, and leaves what remains of the strip to a shorter kernel.
template <Words (*instruction)(Words accumulator, Words a, Words b), int rows = HWY_REGISTERS >= 32 ? 12 : 6>
HWY_NOINLINE void multiply_strip(Strip strip) {
  const Tag<std::int32_t> tag;
  for (; strip.rows >= rows; strip.rows -= rows) {
    const auto place = [&](int at) { return strip.accumulator + at / 2 * strip.accumulator_step + at % 2 * lanes; };
    Words parts[2 * rows];  // NOLINT(modernize-avoid-c-arrays)
    TEGULA_UNROLL(24) for (int at = 0; at < 2 * rows; ++at) parts[at] = load_words(place(at));
    const Word* b = strip.panel;
    for (const Word* a = strip.a; a != strip.a + strip.depth; ++a, b += span) {
      const Words left = load_words(b), right = load_words(b + lanes);
      TEGULA_UNROLL(12) for (int i = 0; i < rows; ++i) {
        const Words terms = hn::Set(tag, static_cast<std::int32_t>(a[i * packed_row_step]));
        parts[2 * i] = instruction(parts[2 * i], terms, left);
        parts[2 * i + 1] = instruction(parts[2 * i + 1], terms, right);
      }
    }
    TEGULA_UNROLL(24) for (int at = 0; at < 2 * rows; ++at) {
      hn::StoreU(parts[at], tag, reinterpret_cast<std::int32_t*>(place(at)));
    }
    strip.a += rows * packed_row_step;
    strip.accumulator += rows * strip.accumulator_step;
  }
  if constexpr (rows > 1) {
    if (strip.rows > 0) multiply_strip<instruction, (rows > 4 ? 4 : rows / 2)>(strip);
  }
}

// In assembly, these need no target of their own, for which every other loop would be compiled again.
#if HWY_ARCH_X86_64 && HWY_TARGET <= HWY_AVX2
#if HWY_TARGET == HWY_AVX2
#define TEGULA_DOT_PRODUCT(name, c, a, b) \
  asm("%{vex%} " name " %2, %1, %0" : "+x"((c).raw) : "x"((a).raw), "x"((b).raw))
#else
#define TEGULA_DOT_PRODUCT(name, c, a, b) asm(name " %2, %1, %0" : "+v"((c).raw) : "v"((a).raw), "v"((b).raw))
#endif

HWY_INLINE Words vpdpwssd(Words accumulator, Words a, Words b) {
  TEGULA_DOT_PRODUCT("vpdpwssd", accumulator, a, b);
  return accumulator;
}

/// The bytes of `a` are unsigned, and those of `b` signed.
HWY_INLINE Words vpdpbusd(Words accumulator, Words a, Words b) {
  TEGULA_DOT_PRODUCT("vpdpbusd", accumulator, a, b);
  return accumulator;
}

HWY_INLINE Words vpdpbusd_swapped(Words accumulator, Words a, Words b) { return vpdpbusd(accumulator, b, a); }

#if HWY_TARGET < HWY_AVX2
HWY_INLINE Words vdpbf16ps(Words accumulator, Words a, Words b) {
  TEGULA_DOT_PRODUCT("vdpbf16ps", accumulator, a, b);
  return accumulator;
}
#endif
#undef TEGULA_DOT_PRODUCT
#endif

inline MicroKernel micro_kernel(Dtype left, Dtype right, [[maybe_unused]] const Extensions& extensions) {
#if HWY_ARCH_X86_64 && HWY_TARGET < HWY_AVX2
  if (left == bfloat16 && extensions.bf16) return {.multiply = &multiply_strip<vdpbf16ps>, .width = span};
#endif
  if (!has_narrow_integer_product(left) || !has_narrow_integer_product(right)) return {};
#if HWY_ARCH_X86_64 && HWY_TARGET <= HWY_AVX2
  if (extensions.vnni && left == int16) return {.multiply = &multiply_strip<vpdpwssd>, .width = span};
  if (extensions.vnni) {
    return {.multiply = right == int8 ? &multiply_strip<vpdpbusd> : &multiply_strip<vpdpbusd_swapped>,
            .itemsize = 1,
            .width = span,
            .flips_sign = left == right};
  }
#endif
  return {.multiply = &multiply_strip<add_int16_pairs>, .width = span};
}

}  // namespace tegula::cpu::HWY_NAMESPACE::narrow
HWY_AFTER_NAMESPACE();

#endif
