// Matrix products of float32 and of half precision, summed in float32, and those of 32-bit integers.
#if defined(TEGULA_CPU_PRODUCT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TEGULA_CPU_PRODUCT_INL_H
#undef TEGULA_CPU_PRODUCT_INL_H
#else
#define TEGULA_CPU_PRODUCT_INL_H
#endif

#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <span>
#include <type_traits>

#include "core/extent.h"
#include "device/cpu/elementwise-inl.h"
#include "device/cpu/loops.h"

HWY_BEFORE_NAMESPACE();
namespace tegula::cpu::HWY_NAMESPACE {

// The packed product keeps a strip of the sums in registers: a few rows, as wide as a panel of `b`.
inline constexpr int panel_rows = 6;
inline constexpr int panel_vectors = HWY_REGISTERS >= 32 ? 4 : 2;
inline constexpr std::int64_t panel_width = panel_vectors * lanes;

/// Steps are in elements.
template <class T>
struct Matrix {
  T* data;
  std::int64_t row_step, column_step;

  static Matrix of(const Strided& tile) {
    constexpr std::int64_t size = sizeof(T);
    return {reinterpret_cast<T*>(tile.data), tile.strides[0] / size, tile.strides[1] / size};
  }
  T* at(std::int64_t row, std::int64_t column) const { return data + row * row_step + column * column_step; }
  Matrix from(std::int64_t row, std::int64_t column) const { return {at(row, column), row_step, column_step}; }
};

template <class D, class T>
HWY_INLINE hn::Vec<D> widen(D tag, const T* source) {
  if constexpr (std::is_same_v<T, float>) {
    return hn::LoadU(tag, source);
  } else {
    return promote(tag, hn::LoadU(hn::Rebind<T, D>(), source));
  }
}

/// Transposes each block of 4 by 4 in four vectors, and stores those `step` elements apart.
template <class D, class V = hn::Vec<D>>
HWY_INLINE void store_transposed(D tag, V a, V b, V c, V d, hn::TFromD<D>* to, std::int64_t step) {
  const V upper_ac = hn::InterleaveLower(tag, a, c), upper_bd = hn::InterleaveLower(tag, b, d);
  const V lower_ac = hn::InterleaveUpper(tag, a, c), lower_bd = hn::InterleaveUpper(tag, b, d);
  hn::StoreU(hn::InterleaveLower(tag, upper_ac, upper_bd), tag, to);
  hn::StoreU(hn::InterleaveUpper(tag, upper_ac, upper_bd), tag, to + step);
  hn::StoreU(hn::InterleaveLower(tag, lower_ac, lower_bd), tag, to + 2 * step);
  hn::StoreU(hn::InterleaveUpper(tag, lower_ac, lower_bd), tag, to + 3 * step);
}

template <class T>
HWY_INLINE void pack_transposed_4x4(Matrix<float> to, Matrix<T> from) {
  const hn::FixedTag<float, 4> four;
  store_transposed(four, widen(four, from.at(0, 0)), widen(four, from.at(0, 1)), widen(four, from.at(0, 2)),
                   widen(four, from.at(0, 3)), to.data, to.row_step);
}

/// Widens `from` into `to`, whose columns are adjacent.
template <class T>
HWY_NOINLINE void pack(Matrix<float> to, Matrix<T> from, std::int64_t rows, std::int64_t columns) {
  std::int64_t vector_rows = 0;
  std::int64_t vector_columns = 0;
  if (from.column_step == 1 && columns == panel_width) {
    for (std::int64_t i = 0; i < rows; ++i, to.data += to.row_step, from.data += from.row_step) {
      TEGULA_UNROLL(4) for (std::int64_t j = 0; j < panel_width; j += lanes) {
        hn::StoreU(widen(Tag<float>(), from.data + j), Tag<float>(), to.data + j);
      }
    }
    return;
  }
  if (from.column_step == 1) {
    vector_rows = rows, vector_columns = columns / lanes * lanes;
    for (std::int64_t i = 0; i < rows; ++i) {
      const T* source = from.at(i, 0);
      float* row = to.at(i, 0);
      for (std::int64_t j = 0; j < vector_columns; j += lanes) {
        hn::StoreU(widen(Tag<float>(), source + j), Tag<float>(), row + j);
      }
    }
  } else if (from.row_step == 1) {
    vector_rows = rows / 4 * 4, vector_columns = columns / 4 * 4;
    for (std::int64_t j = 0; j < vector_columns; j += 4) {
      for (std::int64_t i = 0; i < vector_rows; i += 4) pack_transposed_4x4(to.from(i, j), from.from(i, j));
    }
  }
  for (std::int64_t i = vector_columns == columns ? vector_rows : 0; i < rows; ++i) {
    for (std::int64_t j = i < vector_rows ? vector_columns : 0; j < columns; ++j) {
      *to.at(i, j) = hwy::ConvertScalarTo<float>(*from.at(i, j));
    }
  }
}

/// `from` as floats with adjacent columns and rows close together: itself if it is so, or else a copy in `spare`.
template <class T>
Matrix<float> compact(Matrix<float> spare, Matrix<T> from, std::int64_t rows, std::int64_t columns) {
  if constexpr (std::is_same_v<T, float>) {
    if (from.column_step == 1 && (rows == 1 || from.row_step <= spare.row_step)) return from;
  }
  pack(spare, from, rows, columns);
  return spare;
}

using Lines = std::span<const std::byte* const>;

/// Adds to `rows` rows of `sum`, `vectors` vectors wide, their product over `depth`. All three have adjacent columns.
/// With each term it asks for one of the cache lines that are `coming`.
template <int rows, int vectors, class T>
HWY_INLINE void outer_products(Matrix<float> sum, Matrix<float> a, Matrix<T> b, std::int64_t depth, Lines coming = {}) {
  const Tag<float> tag;
  Floats sums[rows * vectors];  // NOLINT(modernize-avoid-c-arrays): a template argument would lose its alignment.
  TEGULA_UNROLL(32) for (Floats& part : sums) part = hn::Zero(tag);
  TEGULA_UNROLL(2) for (std::int64_t p = 0; p < depth; ++p) {
    if (p < std::ssize(coming)) prefetch(coming[p]);
    TEGULA_UNROLL(16) for (int i = 0; i < rows; ++i) {
      const Floats scale = splat(a.data[i * a.row_step + p]);
      TEGULA_UNROLL(16) for (int j = 0; j < vectors; ++j) {
        sums[i * vectors + j] = hn::MulAdd(scale, widen(tag, b.at(p, 0) + j * lanes), sums[i * vectors + j]);
      }
    }
  }
  TEGULA_UNROLL(16) for (int i = 0; i < rows; ++i) {
    TEGULA_UNROLL(16) for (int j = 0; j < vectors; ++j) {
      float* to = sum.at(i, 0) + j * lanes;
      hn::StoreU(hn::Add(hn::LoadU(tag, to), sums[i * vectors + j]), tag, to);
    }
  }
}

// A panel of `b` stays in cache while a block of `a` streams past it.
inline constexpr std::int64_t panel_depth = 256;
inline constexpr std::int64_t block_rows = 264;
inline constexpr std::int64_t block_step = panel_depth + 16;  // Keeps neighbouring rows out of one cache set.
static_assert((block_rows * (block_step + panel_width) + 2 * panel_depth * panel_width) * sizeof(float) <= work_bytes);

/// Where the packed product reads `a`: in place, if those are floats in rows that do not share their cache sets. Rows
/// on pages of their own are worth a copy too, if `n` is many panels.
template <class T>
Matrix<float> place_for_rows(Matrix<T> a, Matrix<float> spare, std::int64_t n) {
  if constexpr (std::is_same_v<T, float>) {
    if (a.column_step == 1 && a.row_step % 1024 != 0 && (a.row_step < 1024 || n < 256)) return a;
  }
  return spare;
}

/// What is left to do of a call of `pack`. If `to` is `from`, the rows need only be fetched.
template <class T>
struct PendingPack {
  Matrix<float> to;
  Matrix<T> from;
  std::int64_t rows, columns;

  /// Lists the cache lines of the next `count` rows, as far as there is room. Gives the end of the list.
  const std::byte** list_lines(std::int64_t count, const std::byte** next, const std::byte** end) const {
    count = std::min(count, rows);
    const bool by_rows = from.column_step == 1;
    if (count == 0 || (!by_rows && from.row_step != 1)) return next;
    constexpr std::int64_t size = sizeof(T);
    const std::int64_t step = (by_rows ? from.row_step : from.column_step) * size;
    const std::int64_t last = ((by_rows ? columns : count) - 1) * size;
    const std::int64_t runs = by_rows ? count : columns;
    const auto* first = reinterpret_cast<const std::byte*>(from.data);
    const bool aligned = (reinterpret_cast<std::uintptr_t>(first) | step) % cache_line == 0;
    for (std::int64_t at = 0; at < last + (aligned ? 1 : cache_line) && runs <= end - next; at += cache_line) {
      const std::byte* line = first + std::min(at, last);
      for (std::int64_t i = 0; i < runs; ++i, line += step) *next++ = line;
    }
    return next;
  }

  void advance(std::int64_t count) {
    count = std::min(count, rows);
    if (count == 0) return;
    if (static_cast<void*>(to.data) != from.data) pack(to, from, count, columns);
    to.data = to.at(count, 0);
    from.data = from.at(count, 0);
    rows -= count;
  }
};

/// For a `height` of at most `rows`.
template <int vectors, int rows = panel_rows>
HWY_NOINLINE void multiply_strip(Matrix<float> sum, Matrix<float> a, float* panel, std::int64_t height,
                                 std::int64_t depth, Lines coming) {
  if (height >= rows) outer_products<rows, vectors, float>(sum, a, {panel, panel_width, 1}, depth, coming);
  if constexpr (rows > 1) {
    const std::int64_t done = height >= rows ? rows : 0;
    if (height == done) return;
    multiply_strip<vectors, (rows > 4 ? 4 : rows / 2)>(sum.from(done, 0), a.from(done, 0), panel, height - done, depth,
                                                       {});
  }
}

/// Packing waits for memory, and multiplying does not use it. So while each strip is multiplied, the next strip of `a`
/// and a share of the next panel are fetched, to be packed straight after. A `narrow` panel has two vectors.
template <class T>
void multiply_panel(Matrix<float> sum, Matrix<float> a, float* panel, std::int64_t height, std::int64_t depth,
                    bool narrow, PendingPack<T>& rest_of_a, PendingPack<T> next_panel) {
  const std::int64_t share = round_up(ceil_div(depth, ceil_div(height, panel_rows)), cache_line / sizeof(float));
  // NOLINTNEXTLINE(misc-redundant-expression): with few registers every panel is narrow.
  const auto multiply = narrow ? multiply_strip<2> : multiply_strip<panel_vectors>;
  std::array<const std::byte*, panel_depth> lines;
  for (std::int64_t top = 0; top < height; top += panel_rows) {
    const std::byte** end = next_panel.list_lines(share, lines.data(), lines.data() + depth);
    end = rest_of_a.list_lines(panel_rows, end, lines.data() + depth);
    const std::int64_t rows = std::min<std::int64_t>(panel_rows, height - top);
    for (std::int64_t i = 0; i < rows; ++i) hwy::Prefetch(sum.at(top + i, 0));
    multiply(sum.from(top, 0), a.from(top, 0), panel, rows, depth, {lines.data(), end});
    next_panel.advance(share);
    rest_of_a.advance(panel_rows);
  }
}

template <class T>
void multiply_packed(Matrix<float> sum, Matrix<T> a, Matrix<T> b, std::int64_t m, std::int64_t n, std::int64_t k,
                     float* work) {
  const Matrix<float> panels{work, panel_width, 1};
  const Matrix<float> block{panels.at(2 * panel_depth, 0), block_step, 1};
  const Matrix<float> edge{block.at(block_rows, 0), panel_width, 1};
  for (std::int64_t top = 0; top < m; top += block_rows) {
    const std::int64_t height = std::min(block_rows, m - top);
    for (std::int64_t p = 0; p < k; p += panel_depth) {
      const std::int64_t depth = std::min(panel_depth, k - p);
      const auto panel_at = [&](std::int64_t left) { return panels.from(left / panel_width % 2 * panel_depth, 0); };
      // NOLINTNEXTLINE(misc-redundant-expression)
      const auto fills_vectors = [](std::int64_t width) { return width >= panel_width || width == 2 * lanes; };
      const auto begin_panel = [&](std::int64_t left) {
        if (left >= n) return PendingPack<T>{panels, b, 0, 0};
        if (!fills_vectors(n - left)) std::fill_n(panel_at(left).data, depth * panel_width, 0.0F);
        return PendingPack<T>{panel_at(left), b.from(p, left), depth, std::min(panel_width, n - left)};
      };
      const Matrix<float> rows = place_for_rows(a.from(top, p), block, n);
      const bool one_stream = rows.data != block.data && rows.row_step <= depth;
      PendingPack<T> rest_of_a{rows, a.from(top, p), one_stream ? 0 : height, depth};
      // A strip of a transposed `a` would use only a part of each cache line.
      rest_of_a.advance(a.column_step == 1 ? panel_rows : height);
      begin_panel(0).advance(depth);

      for (std::int64_t left = 0; left < n; left += panel_width) {
        const std::int64_t width = std::min(panel_width, n - left);
        const bool whole = fills_vectors(width);
        const Matrix<float> target = sum.from(top, left);
        if (!whole) {
          std::fill_n(edge.data, height * panel_width, 0.0F);
          pack(edge, target, height, width);
        }
        multiply_panel(whole ? target : edge, rows, panel_at(left).data, height, depth, width <= 2 * lanes, rest_of_a,
                       begin_panel(left + panel_width));
        if (!whole) pack(target, edge, height, width);
      }
    }
  }
}

// Products of a few rows are bound by reading `b`, so they read it once, where it lies.
inline constexpr std::int64_t few_rows = 8;
inline constexpr std::int64_t few_rows_depth = 4096;
inline constexpr int column_group = 4;
inline constexpr int row_vectors = 4;
static_assert(few_rows * few_rows_depth * sizeof(float) <= work_bytes);

/// Adds to `rows` rows of `sum` their products with a group of columns of `b`, whose rows are adjacent.
template <int rows, class T>
HWY_INLINE void inner_products(Matrix<float> sum, Matrix<float> a, Matrix<T> b, std::int64_t depth) {
  const Tag<float> tag;
  Floats sums[rows * column_group];  // NOLINT(modernize-avoid-c-arrays)
  TEGULA_UNROLL(16) for (Floats& part : sums) part = hn::Zero(tag);
  for (std::int64_t p = 0; p < depth; p += lanes) {
    TEGULA_UNROLL(16) for (int j = 0; j < column_group; ++j) {
      const Floats column = widen(tag, b.at(0, j) + p);
      TEGULA_UNROLL(16) for (int i = 0; i < rows; ++i) {
        Floats& part = sums[i * column_group + j];
        part = hn::MulAdd(hn::LoadU(tag, a.at(i, 0) + p), column, part);
      }
    }
  }
  TEGULA_UNROLL(16) for (int i = 0; i < rows; ++i) {
    TEGULA_UNROLL(16)
    for (int j = 0; j < column_group; ++j) *sum.at(i, j) += hn::ReduceSum(tag, sums[i * column_group + j]);
  }
}

/// For `b` with adjacent rows. `n` is a multiple of `column_group`, and `depth` of `lanes`.
template <class T>
void multiply_by_columns(Matrix<float> sum, Matrix<float> a, Matrix<T> b, std::int64_t m, std::int64_t n,
                         std::int64_t depth) {
  // A group takes one column from each part of `b`, so that memory is read as a few long streams.
  const std::int64_t part = n / column_group;
  for (std::int64_t j = 0; j < part; ++j) {
    const Matrix<float> sums{sum.at(0, j), sum.row_step, part};
    const Matrix<T> group{b.at(0, j), 1, b.column_step * part};
    std::int64_t i = 0;
    for (; i + 2 <= m; i += 2) inner_products<2>(sums.from(i, 0), a.from(i, 0), group, depth);
    if (i < m) inner_products<1>(sums.from(i, 0), a.from(i, 0), group, depth);
  }
}

/// For `b` with adjacent columns. `n` is a multiple of `row_vectors` vectors.
template <class T>
void multiply_by_rows(Matrix<float> sum, Matrix<float> a, Matrix<T> b, std::int64_t m, std::int64_t n,
                      std::int64_t depth) {
  constexpr std::int64_t streams = 16;  // As many rows of `b` as the prefetcher can follow.
  for (std::int64_t p = 0; p < depth; p += streams) {
    const std::int64_t band = std::min(streams, depth - p);
    for (std::int64_t j = 0; j < n; j += row_vectors * lanes) {
      std::int64_t i = 0;
      for (; i + 2 <= m; i += 2) outer_products<2, row_vectors>(sum.from(i, j), a.from(i, p), b.from(p, j), band);
      if (i < m) outer_products<1, row_vectors>(sum.from(i, j), a.from(i, p), b.from(p, j), band);
    }
  }
}

template <class T>
void multiply(const Product& product) {
  const auto a = Matrix<T>::of(product.a);
  const auto b = Matrix<T>::of(product.b);
  const std::int64_t m = product.m, n = product.n, k = product.k;
  const Matrix<float> sum{&element<float>(product.sum), n, 1};
  float* work = &element<float>(product.work);
  const bool by_columns = b.row_step == 1;
  if (m > few_rows || (!by_columns && b.column_step != 1)) {
    return multiply_packed(sum, a, b, m, n, k, work);
  }

  // The part that fills whole registers. The packed product takes the edges.
  const std::int64_t width = n - n % (by_columns ? column_group : row_vectors * lanes);
  const std::int64_t whole_depth = by_columns ? k - k % lanes : k;
  for (std::int64_t p = 0; p < whole_depth && width > 0; p += few_rows_depth) {
    const std::int64_t depth = std::min(few_rows_depth, whole_depth - p);
    const Matrix<float> rows = compact({work, depth, 1}, a.from(0, p), m, depth);
    (by_columns ? multiply_by_columns<T> : multiply_by_rows<T>)(sum, rows, b.from(p, 0), m, width, depth);
  }
  if (whole_depth < k)
    multiply_packed(sum, a.from(0, whole_depth), b.from(whole_depth, 0), m, width, k - whole_depth, work);
  if (width < n) multiply_packed(sum.from(0, width), a, b.from(0, width), m, n - width, k, work);
}

/// Goes through `b` in adjacent copies of a panel, so that its order does not matter. Signed integers wrap alike.
inline void multiply_integers(const Product& product) {
  using Word = std::uint32_t;
  constexpr Tag<Word> tag;
  constexpr std::int64_t band_depth = 64, size = sizeof(Word);
  const auto a = Matrix<Word>::of(product.a);
  const Matrix<Word> sum{&element<Word>(product.sum), product.n, 1};
  const Matrix<Word> band{&element<Word>(product.work), panel_width, 1};
  for (std::int64_t left = 0; left < product.n; left += panel_width) {
    const std::int64_t width = std::min(panel_width, product.n - left);
    if (width < panel_width) std::fill_n(band.data, band_depth * panel_width, 0);
    for (std::int64_t top = 0; top < product.k; top += band_depth) {
      const std::int64_t depth = std::min(band_depth, product.k - top);
      copy({product.work, {panel_width * size, size}}, {product.b.at({top, left}, 2), product.b.strides},
           {2, size, {depth, width}});
      for (std::int64_t i = 0; i < product.m; ++i) {
        std::array<Word, panel_width> terms{};
        for (std::int64_t p = 0; p < depth; ++p) {
          const auto scale = hn::Set(tag, *a.at(i, top + p));
          TEGULA_UNROLL(4) for (std::int64_t j = 0; j < panel_width; j += lanes) {
            hn::StoreU(hn::MulAdd(scale, hn::LoadU(tag, band.at(p, j)), hn::LoadU(tag, &terms[j])), tag, &terms[j]);
          }
        }
        for (std::int64_t j = 0; j < width; ++j) *sum.at(i, left + j) += terms[j];
      }
    }
  }
}

inline Multiply vector_multiply(Dtype operands) {
  if (operands == int32 || operands == uint32) return &multiply_integers;
  if (operands == float16) return &multiply<hwy::float16_t>;
  if (operands == bfloat16) return &multiply<hwy::bfloat16_t>;
  return operands == float32 ? &multiply<float> : nullptr;
}

}  // namespace tegula::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
