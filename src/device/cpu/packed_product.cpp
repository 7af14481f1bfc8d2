#include "device/cpu/packed_product.h"

#include <algorithm>

namespace tegula::cpu {
namespace {

/// Up to this many rows of `a`, unpacking again for each costs less than a trip through memory.
constexpr std::int64_t few_rows = 3;

/// The parts of a product's spare memory, in floats. For many rows it unpacks a band of weights that stays in cache.
struct Spare {
  explicit Spare(const PackedProduct& product)
      : band(product.m <= few_rows ? 0 : std::min(round_up(ceil_div(1 << 16, product.k), 32), product.n)),
        weights(product.m * product.k),
        sums(weights + band * product.k),
        factors(sums + product.m * band),
        zeros(factors + product.k / Packing::group * 2 + 16),
        end(zeros + (zeros - factors)) {}

  std::int64_t band;
  std::int64_t weights, sums, factors, zeros, end;
};

Strided matrix(float* data, std::int64_t row_step, std::int64_t column_step) {
  constexpr std::int64_t size = sizeof(float);
  return {reinterpret_cast<std::byte*>(data), {row_step * size, column_step * size}};
}

}  // namespace

std::int64_t PackedProduct::spare_bytes() const { return Spare(*this).end * itemsize(float32); }

Step packed_product_step(const PackedProduct& product, const InstructionSet& instructions) {
  return [product, parts = Spare(product), loops = instructions.packed(product.packing),
          multiply = find_multiply(instructions, float32),
          form = Form::of({product.m, product.k}, float32)](Frame& frame) {
    const std::int64_t m = product.m, n = product.n, k = product.k;
    float* spare = &element<float>(frame.scratch + product.spare);
    Strided a = frame.view(product.a);
    if (a.strides[1] != sizeof(float)) {
      copy(matrix(spare, k, 1), a, form);
      a = matrix(spare, k, 1);
    }
    const PackedRows rows{product.packing,
                          k,
                          frame.view(product.codes),
                          frame.view(product.high),
                          frame.view(product.scales),
                          frame.view(product.multipliers),
                          spare + parts.factors,
                          spare + parts.zeros};
    float* sum = &element<float>(frame.settle(product.sum).data);
    if (m <= few_rows) {
      for (std::int64_t i = 0; i < m; ++i) {
        loops.multiply(rows, 0, n, &element<float>(a.data + i * a.strides[0]), sum + i * n);
      }
      return;
    }
    for (std::int64_t first = 0; first < n; first += parts.band) {
      const std::int64_t width = std::min(parts.band, n - first);
      const Strided in_sum = matrix(sum + first, n, 1);
      const Strided dense = width == n ? in_sum : matrix(spare + parts.sums, width, 1);
      const Form band{2, sizeof(float), {m, width}};
      loops.unpack(rows, first, width, spare + parts.weights);
      if (width < n) copy(dense, in_sum, band);
      multiply({a, matrix(spare + parts.weights, 1, k), dense.data, m, width, k, frame.work});
      if (width < n) copy(in_sum, dense, band);
    }
  };
}

}  // namespace tegula::cpu
