#include "device/cpu/packed_product.h"

#include <algorithm>
#include <utility>

#include "core/extent.h"

namespace tegula::cpu {
namespace {

/// Up to this many rows of `a`, unpacking again for each costs less than a trip through memory.
constexpr std::int64_t few_rows = 3;

/// The parts of a step's spare memory, in floats. A product of many rows unpacks a band of weights that stays in cache.
struct Spare {
  Spare(const PackedOperand& packed, std::int64_t m) {
    const std::int64_t k = packed.format.length;
    const auto take = [&](std::int64_t floats) { return std::exchange(end, end + round_up(floats, 16)); };
    band = m <= few_rows ? 0 : std::min(round_up(ceil_div(1 << 16, k), 32), packed.format.rows);
    a = take(m * k);
    weights = take(band * k);
    sums = take(m * band);
    for (std::int64_t& part : factors) part = take(packed.format.blocks() + 16);
    for (const Form& form : packed.forms) planes.push_back(take(ceil_div(form.bytes(), sizeof(float))));
  }

  std::int64_t band, a, weights, sums, end = 0;
  std::array<std::int64_t, 3> factors{};
  std::vector<std::int64_t> planes;
};

/// `tile` if its elements are adjacent along a row, and otherwise a copy of it in `spare`.
Strided with_adjacent_elements(const Strided& tile, const Form& form, float* spare) {
  if (tile.strides[form.rank - 1] == form.itemsize || form.extents[form.rank - 1] == 1) return tile;
  const Strided dense{reinterpret_cast<std::byte*>(spare), form.dense_strides()};
  copy(dense, tile, form);
  return dense;
}

PackedRows find_rows(const PackedOperand& packed, const Spare& parts, const Frame& frame) {
  float* spare = &element<float>(frame.scratch + packed.spare);
  PackedRows rows{packed.format, {}, spare + parts.factors[0], spare + parts.factors[1], spare + parts.factors[2]};
  for (std::size_t i = 0; i < packed.planes.size(); ++i) {
    rows.planes[i] = with_adjacent_elements(frame.view(packed.planes[i]), packed.forms[i], spare + parts.planes[i]);
  }
  // Adding this changes no number. The loops replace it if there are offsets or a zero.
  std::fill_n(rows.offsets, packed.format.blocks(), -0.0F);
  return rows;
}

Strided matrix(float* data, std::int64_t row_step, std::int64_t column_step) {
  constexpr std::int64_t size = sizeof(float);
  return {reinterpret_cast<std::byte*>(data), {row_step * size, column_step * size}};
}

}  // namespace

bool has_packed_loops(const ir::CodeFormat& codes, bool has_table, std::int64_t length, std::int64_t blocks) {
  const std::int64_t block = length / blocks;
  if (length % PackedFormat::group != 0 || (blocks > 1 && (block < 16 || block != ceil_pow2(block)))) return false;
  if (codes.bits == 8) return !has_table;
  if (codes.bits == 4 && codes.high_bits == 0) return codes.interleave == 1 || codes.interleave == 16;
  if (has_table || codes.encoding != lang::Encoding::unsigned_integer) return false;
  return codes.bits == 4 ? codes.interleave == 16 : codes.bits == 2 && codes.interleave == 4 && codes.high_bits < 2;
}

std::int64_t PackedOperand::spare_bytes(std::int64_t m) const { return Spare(*this, m).end * itemsize(float32); }

Step dequantize_step(const Home& result, const PackedOperand& packed, const InstructionSet& instructions) {
  return [=, parts = Spare(packed, 0), loops = instructions.packed(packed.format)](Frame& frame) {
    loops.unpack(find_rows(packed, parts, frame), 0, packed.format.rows, &element<float>(frame.settle(result).data));
  };
}

Step packed_product_step(const Home& sum, Register a, std::int64_t m, const PackedOperand& b,
                         const InstructionSet& instructions) {
  return
      [=, parts = Spare(b, m), loops = instructions.packed(b.format), multiply = find_multiply(instructions, float32),
       form = Form::of({m, b.format.length}, float32)](Frame& frame) {
        const std::int64_t n = b.format.rows, k = b.format.length;
        float* spare = &element<float>(frame.scratch + b.spare);
        const Strided left = with_adjacent_elements(frame.view(a), form, spare + parts.a);
        const PackedRows rows = find_rows(b, parts, frame);
        float* sums = &element<float>(frame.settle(sum).data);
        if (m <= few_rows) {
          for (std::int64_t i = 0; i < m; ++i) {
            loops.multiply(rows, 0, n, &element<float>(left.data + i * left.strides[0]), sums + i * n);
          }
          return;
        }
        for (std::int64_t first = 0; first < n; first += parts.band) {
          const std::int64_t width = std::min(parts.band, n - first);
          const Strided in_sum = matrix(sums + first, n, 1);
          const Strided dense = width == n ? in_sum : matrix(spare + parts.sums, width, 1);
          const Form band{2, sizeof(float), {m, width}};
          loops.unpack(rows, first, width, spare + parts.weights);
          if (width < n) copy(dense, in_sum, band);
          multiply({left, matrix(spare + parts.weights, 1, k), dense.data, m, width, k, frame.work});
          if (width < n) copy(in_sum, dense, band);
        }
      };
}

}  // namespace tegula::cpu
