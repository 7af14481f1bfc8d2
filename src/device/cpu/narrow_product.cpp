#include "device/cpu/narrow_product.h"

#include <algorithm>
#include <array>

#include "core/extent.h"
#include "device/cpu/amx.h"

namespace tegula::cpu {
namespace {

using Word = std::uint32_t;
constexpr std::int64_t word_bytes = sizeof(Word);

constexpr std::int64_t most_rows = 48, most_width = 32, most_columns = 1024;
/// The packed part of `b` stays in the second cache, while blocks of `a` take turns in the first.
constexpr std::int64_t panel_words = 256 * packed_depth;

struct Buffers {
  std::array<Word, panel_words + 2 * most_columns> panels;
  std::array<Word, most_rows * packed_row_step> rows;
  std::array<Word, 2 * most_width * packed_row_step> untransposed;
  std::array<Word, most_rows * packed_depth> gathered;
  std::array<Word, most_rows * most_width> edge;
  std::array<Word, packed_depth> sign_bits;
  std::array<Word, most_columns> excess;
};
static_assert(sizeof(Buffers) <= work_bytes);

/// Rows of `a` or columns of `b`, each of `length` elements along k. Steps are in bytes.
struct Lines {
  std::byte* data;
  std::int64_t step, k_step, count, length;
  int itemsize;

  Lines part(std::int64_t first, std::int64_t most) const {
    return {data + first * step, step, k_step, std::min(most, count - first), length, itemsize};
  }
  Lines terms(std::int64_t first, std::int64_t most) const {
    return {data + first * k_step, step, k_step, count, std::min(most, length - first), itemsize};
  }
  bool runs_along_k() const { return k_step == itemsize; }
  bool runs_across_k() const { return step == itemsize && !runs_along_k(); }
  Runs along_k() const { return {data, step, count, length}; }
  Runs across_k() const { return {data, k_step, length, count}; }
};

Lines rows_of_a(const Product& product, Dtype dtype) {
  return {product.a.data, product.a.strides[0], product.a.strides[1], product.m, product.k, itemsize(dtype)};
}

Lines columns_of_b(const Product& product, Dtype dtype) {
  return {product.b.data, product.b.strides[1], product.b.strides[0], product.n, product.k, itemsize(dtype)};
}

/// Makes a row of `depth` words of each of at most `most_rows` lines.
void pack_rows(Word* to, std::int64_t to_step, Lines from, std::int64_t depth, const OperandLoops& loops,
               Buffers& buffers) {
  if (from.runs_across_k()) {
    constexpr std::int64_t width = 2 * most_width;
    loops.interleave_runs({buffers.untransposed.data(), width, 0}, from.across_k(), depth);
    return loops.transpose_words(to, to_step, buffers.untransposed.data(), width, depth, from.count);
  }
  if (!from.runs_along_k()) {
    const Strided dense{reinterpret_cast<std::byte*>(buffers.gathered.data()),
                        {packed_depth * word_bytes, from.itemsize}};
    copy(dense, {from.data, {from.step, from.k_step}}, {2, from.itemsize, {from.count, from.length}});
    from.data = dense.data, from.step = dense.strides[0];
  }
  loops.pack_runs(to, to_step, from.along_k(), depth);
}

/// The columns past the last are left as they are: their products are dropped.
void pack_panels(const Panels& to, const Lines& from, std::int64_t depth, const OperandLoops& loops, Buffers& buffers) {
  if (from.runs_across_k()) return loops.interleave_runs(to, from.across_k(), depth);
  Word* rows = buffers.untransposed.data();
  for (std::int64_t left = 0; left < from.count; left += to.width) {
    const Lines columns = from.part(left, to.width);
    pack_rows(rows, packed_row_step, columns, depth, loops, buffers);
    loops.transpose_words(to.data + left / to.width * to.step, to.width, rows, packed_row_step, columns.count, depth);
  }
}

class NarrowProduct {
 public:
  NarrowProduct(const InstructionSet& set, const MicroKernel& kernel, Dtype left, Dtype right)
      : kernel_(kernel),
        left_(left),
        right_(right),
        left_loops_(set.operand_loops(left, kernel.itemsize)),
        right_loops_(set.operand_loops(right, kernel.itemsize)),
        exclusive_or_(find_loop(set, ir::Opcode::bit_xor, uint32, uint32, INT64_MAX)),
        subtract_(find_loop(set, ir::Opcode::subtract, uint32, uint32, INT64_MAX)) {}

  void operator()(const Product& product) const {
    const Lines a = rows_of_a(product, left_), b = columns_of_b(product, right_);
    auto& buffers = element<Buffers>(product.work);
    const std::int64_t per_word = word_bytes / kernel_.itemsize, terms = packed_depth * per_word;
    kernel_.begin();
    for (std::int64_t first = 0; first < product.k; first += terms) {
      const Lines rows = a.terms(first, terms);
      const std::int64_t depth = round_up(ceil_div(rows.length, per_word), kernel_.tile_side);
      const std::int64_t columns = std::min(most_columns, panel_words / depth / most_width * most_width);
      for (std::int64_t left = 0; left < product.n; left += columns) {
        multiply_block(&element<Word>(product.sum) + left, product.n, rows, b.terms(first, terms).part(left, columns),
                       depth, buffers);
      }
    }
    kernel_.end();
  }

 private:
  void multiply_block(Word* accumulator, std::int64_t step, const Lines& a, const Lines& b, std::int64_t depth,
                      Buffers& buffers) const {
    // An odd length keeps the panels out of one cache set.
    const Panels panels{buffers.panels.data(), kernel_.width, (depth | 1) * kernel_.width};
    const std::int64_t panel_count = ceil_div(b.count, panels.width);
    pack_panels(panels, b, depth, right_loops_, buffers);
    if (kernel_.flips_sign) find_excess(panels, panel_count, depth, buffers);

    for (std::int64_t top = 0; top < a.count; top += kernel_.rows, accumulator += kernel_.rows * step) {
      const Lines rows = a.part(top, kernel_.rows), next = a.part(top + rows.count, kernel_.rows);
      pack_rows(buffers.rows.data(), packed_row_step, rows, depth, left_loops_, buffers);
      for (std::int64_t i = 0; kernel_.flips_sign && i < rows.count; ++i) {
        Word* row = &buffers.rows[i * packed_row_step];
        exclusive_or_(row, row, buffers.sign_bits.data(), nullptr, depth);
        subtract_(accumulator + i * step, accumulator + i * step, buffers.excess.data(), nullptr, b.count);
      }
      const std::int64_t share = next.runs_along_k() ? ceil_div(next.count, panel_count) : 0;
      for (std::int64_t i = 0; i < panel_count; ++i) {
        const std::int64_t left = i * panels.width;
        multiply_strip({accumulator + left, step, buffers.rows.data(), panels.data + i * panels.step, rows.count, depth,
                        next.part(std::min(i * share, next.count), share).along_k()},
                       std::min(panels.width, b.count - left), buffers);
      }
    }
  }

  /// What flipping the signs adds to each column of the product, which is all that it gives for a row of zeros.
  void find_excess(const Panels& panels, std::int64_t count, std::int64_t depth, Buffers& buffers) const {
    std::fill_n(buffers.sign_bits.data(), depth, 0x80808080);
    std::fill_n(buffers.excess.data(), count * panels.width, 0);
    for (std::int64_t i = 0; i < count; ++i) {
      kernel_.multiply(
          {&buffers.excess[i * panels.width], 0, buffers.sign_bits.data(), panels.data + i * panels.step, 1, depth});
    }
  }

  /// Accumulators that do not fill the kernel's tiles go through a copy.
  void multiply_strip(Strip strip, std::int64_t columns, Buffers& buffers) const {
    const std::int64_t rows = strip.rows;
    strip.rows = round_up(rows, kernel_.tile_side);
    if (strip.rows == rows && columns == kernel_.width) return kernel_.multiply(strip);
    const Strided own{reinterpret_cast<std::byte*>(strip.accumulator),
                      {strip.accumulator_step * word_bytes, word_bytes}};
    const Strided edge{reinterpret_cast<std::byte*>(buffers.edge.data()), {most_width * word_bytes, word_bytes}};
    const Form form{2, word_bytes, {rows, columns}};
    strip.accumulator = buffers.edge.data(), strip.accumulator_step = most_width;
    copy(edge, own, form);
    kernel_.multiply(strip);
    copy(own, edge, form);
  }

  MicroKernel kernel_;
  Dtype left_, right_;
  OperandLoops left_loops_, right_loops_;
  Loop exclusive_or_, subtract_;
};

/// Up to this many rows, widening the integers of `b` again for each pair costs less than packing them.
constexpr std::int64_t in_place_rows = 4;

/// Reads `b` where it lies, unless it has gaps.
DotLoop in_place_or(DotLoop packed, const InstructionSet& set, Dtype left, Dtype right) {
  return [=, packed = std::move(packed), left_loops = set.operand_loops(left, 2),
          right_loops = set.operand_loops(right, 2)](const Product& product) {
    const Lines a = rows_of_a(product, left), b = columns_of_b(product, right);
    if (!b.runs_along_k() && !b.runs_across_k()) return packed(product);
    constexpr std::int64_t step = panel_words / in_place_rows;
    auto& buffers = element<Buffers>(product.work);
    for (std::int64_t first = 0; first < product.k; first += 2 * step) {
      const Lines rows = a.terms(first, 2 * step);
      for (std::int64_t p = 0; 2 * p < rows.length; p += packed_depth) {
        pack_rows(&buffers.panels[p], step, rows.terms(2 * p, 2 * packed_depth), packed_depth, left_loops, buffers);
      }
      const Lines columns = b.terms(first, 2 * step);
      (b.runs_along_k() ? right_loops.multiply_by_columns : right_loops.multiply_by_rows)(
          {&element<Word>(product.sum), buffers.panels.data(), step, product.m,
           b.runs_along_k() ? columns.along_k() : columns.across_k()});
    }
  };
}

}  // namespace

DotLoop narrow_product(const InstructionSet& set, const MicroKernel& kernel, Dtype left, Dtype right) {
  return NarrowProduct(set, kernel, left, right);
}

DotLoop find_dot(const InstructionSet& set, Dtype left, Dtype right, std::int64_t rows) {
  // So few rows cost what it takes to read `b`, and the float32 loops widen it without packing.
  const bool skinny = rows <= 8;
  if (skinny && is_floating(left)) return find_multiply(set, left);
  MicroKernel kernel = set.extensions.amx && !skinny ? amx_kernel(left, right) : MicroKernel{};
  if (kernel.multiply == nullptr) kernel = set.micro_kernel(left, right, set.extensions);
  if (kernel.multiply == nullptr) return find_multiply(set, left);
  DotLoop packed = narrow_product(set, kernel, left, right);
  return rows <= in_place_rows ? in_place_or(std::move(packed), set, left, right) : packed;
}

}  // namespace tegula::cpu
