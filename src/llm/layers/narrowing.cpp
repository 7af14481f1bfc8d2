#include "llm/layers/narrowing.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "kernels/blocking.h"
#include "tegula/ops.h"

namespace tegula::llm {
namespace {

using tensor::PackedMatrix;

/// Half of float16's range, and its least normal number.
constexpr double ceiling = 0x1p15, least_normal = 0x1p-14;
/// With more, scaled inputs would come near to underflow.
constexpr double greatest_gain = 0x1p10;
/// Of the weights' magnitude. Flushing that much would add a quarter to what bfloat16 loses by rounding.
constexpr double greatest_subnormal_share = 0x1p-12;
/// So many weights are unpacked at a time.
constexpr std::int64_t piece_weights = std::int64_t{1} << 23;

bool multiplies_only_float16(const Target& target) {
  return target.matrix_instruction(float16, float16) != nullptr &&
         target.matrix_instruction(bfloat16, bfloat16) == nullptr;
}

/// A bound of the sum of the magnitudes in a row, unless the weights are not fit for float16.
std::optional<double> measure_gain(const Matrix& weights) {
  const auto* packed = std::get_if<PackedMatrix>(&weights);
  const Tensor& stored = packed != nullptr ? packed->words : std::get<Tensor>(weights);
  const std::int64_t length = packed != nullptr ? packed->length : stored.shape(-1), count = stored.shape(0);
  const std::int64_t step =
      std::max<std::int64_t>(piece_weights / (stored.size() / stored.shape(-1) / count * length), 1);
  double gain = 1, total = 0, subnormal = 0;
  for (std::int64_t first = 0; first < count; first += step) {
    const Tensor piece = slice(stored, 0, {first, std::min(first + step, count)});
    const Tensor sizes =
        abs(packed != nullptr ? tensor::unpack({piece, packed->packing, length}, float32) : astype(piece, float32));
    const Tensor rows = sum(sizes, {.axis = -1}), lost = sum(where(sizes < least_normal, sizes, 0), {.axis = -1});
    const std::vector<float> each = rows.to_vector<float>();
    for (const float row : each) {
      if (!(row <= greatest_gain)) return std::nullopt;
      gain = std::max<double>(gain, row);
      total += row;
    }
    for (const float row : lost.to_vector<float>()) subnormal += row;
  }
  if (subnormal > greatest_subnormal_share * total) return std::nullopt;
  // Rounded up, it is often that of a sibling, and the two then share their input.
  return std::exp2(std::ceil(std::log2(gain)));
}

}  // namespace

Narrowing::Narrowing(const Loader& loader, Matrix& weights) {
  if (!loader.reads() || loader.dtype() != bfloat16 || !multiplies_only_float16(loader.device().target())) return;
  gain_ = measure_gain(weights);
  if (Tensor* plain = std::get_if<Tensor>(&weights); gain_ && plain != nullptr)
    eval({* plain = astype(*plain, float16)});
}

Tensor Narrowing::multiply(const Tensor& x, const Matrix& weights, const Product& product) const {
  // A few rows take no matrix unit, and packed weights serve any dtype.
  const bool is_skinny = kernels::is_skinny(x.size() / x.shape(-1));
  if (!gain_ || (is_skinny && std::holds_alternative<PackedMatrix>(weights))) return product(x, weights);
  const Tensor wide = astype(x, float32);
  Tensor scale =
      maximum(max(abs(wide), {.axis = -1, .keepdims = true}) * (*gain_ / ceiling), std::numeric_limits<float>::min());
  const Tensor result = product(astype(wide / scale, float16), weights);
  if (result.ndim() > x.ndim()) scale = expand_dims(scale, -1);
  return astype(astype(result, float32) * scale, x.dtype());
}

}  // namespace tegula::llm
