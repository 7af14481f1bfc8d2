#include "kernels/short_convolution.h"

#include <algorithm>

#include "core/extent.h"

namespace tegula::kernels {

using namespace lang;

// Only the first block of a sequence may reach into its history, since that block also overwrites it.
ShortConvolution::ShortConvolution(const Shape& shape, std::int64_t given_taps, bool with_silu, const Target& target)
    : taps(given_taps),
      silu(with_silu),
      rows(shape[1] == 1 ? 1 : std::max<std::int64_t>(ceil_pow2(taps), 8)),
      columns(std::min(ceil_pow2(shape[2]), std::max<std::int64_t>(target.tile_elements() / 8, 16))),
      grid{ceil_div(shape[2], columns), ceil_div(shape[1], rows), shape[0]} {}

void short_convolution(const ShortConvolution& plan, const View& x, const View& weights, const View& counts,
                       const View& rows, const View& histories, const View& out) {
  const Tile channel = block_id(0) * plan.columns, first = block_id(1) * plan.rows, sequence = block_id(2);
  const std::int64_t earlier = plan.taps - 1;
  const View history = histories[load(rows, {sequence})];
  // Each position lies in one of the two, and is 0 in the other.
  const auto inputs = [&](const Tile& position, std::int64_t count) {
    return load(x, {sequence, position, channel}, {count, plan.columns}) +
           load(history, {position + earlier, channel}, {count, plan.columns});
  };

  Tile total = zeros({plan.rows, plan.columns}, float32);
  for (std::int64_t tap = 0; tap < plan.taps; ++tap) {
    const Tile weight = load(weights, {tap, channel}, {1, plan.columns});
    total += astype(inputs(first + (tap - earlier), plan.rows), float32) * astype(weight, float32);
  }
  store(out, {sequence, first, channel}, plan.silu ? total / (1 + exp(-total)) : total);
  if_(first == 0, [&] { store(history, {0, channel}, inputs(load(counts, {sequence}) - earlier, earlier)); });
}

}  // namespace tegula::kernels
