#include "kernels/weights.h"

#include <algorithm>
#include <utility>

#include "core/extent.h"
#include "kernels/schedule/packed_product.h"
#include "kernels/tuning.h"

namespace tegula::kernels {

using namespace lang;

Operand transposed(Operand x) {
  std::swap(x.shape.end()[-2], x.shape.back());
  std::swap(x.strides.end()[-2], x.strides.back());
  return x;
}

std::vector<Operand> weight_bindings(const std::vector<Operand>& operands, const std::optional<Packed>& packed) {
  if (!packed) return operands;
  std::vector<Operand> bound;
  for (const Operand& operand : operands) {
    const std::vector<Operand> own = PackedView::bindings(transposed(operand), packed->packing, packed->length);
    bound.insert(bound.end(), own.begin(), own.end());
  }
  return bound;
}

ProductBlocking choose_blocking(ProductSizes sizes, const std::optional<Packed>& packed, const Target& target) {
  if (!packed) return choose_blocking(sizes, target);
  sizes.k = packed->length;
  sizes.aligned = false;                             // The weights pass through registers.
  if (!target.has_threads()) sizes.dtype = float32;  // Which they are unpacked to.
  if (target.has_threads()) {
    const std::vector<RankedBlocking> ranked = rank_packed_blockings(sizes, packed->packing, target);
    if (!ranked.empty()) return ranked[tunable_choice(ranked.size())].blocking;
  }
  sizes.splits = 1;
  ProductBlocking tile = choose_blocking(sizes, target);
  tile.k = whole_steps(tile.k, packed, target);
  return tile;
}

// Where half precision is rounded by hand and launches cannot overlap, what a block does before and after its products
// costs as much as they do. So a block takes many rows, if that still leaves enough blocks to fill the device.
std::optional<Passes> choose_passes(const ProductSizes& sizes, const std::optional<Packed>& packed,
                                    const Target& target) {
  constexpr std::int64_t vectors_a_pass = 2, passes = 8;
  if (!packed || !target.has_threads() || target.converts_half || !is_skinny(sizes.m) ||
      sizes.products > vectors_a_pass)
    return {};
  const std::int64_t threads = std::max(target.block_threads, 16);
  const std::int64_t k = ceil_pow2(packed->length);
  const std::int64_t along_row = k / weights_a_vector(packed->packing);
  if (along_row > threads || 4 * packed->length < 3 * k) return {};
  const std::int64_t width = threads / along_row * vectors_a_pass / sizes.products;
  const std::int64_t blocks = sizes.batch * sizes.m * ceil_div(sizes.n, passes * width);
  if (2 * blocks < 3 * target.compute_units) return {};
  return Passes{{1, passes * width, k, {.threads = static_cast<int>(threads)}}, width};
}

std::int64_t whole_steps(std::int64_t k, const std::optional<Packed>& packed, const Target& target) {
  return packed ? round_up(k, target.has_threads() ? Packing::group : packed->packing.block) : k;
}

Weights::Weights(const std::vector<Operand>& operands, const std::optional<Packed>& packed) : packed_(packed) {
  for (const Operand& operand : operands) {
    if (packed) {
      packed_views_.emplace_back(transposed(operand), packed->packing, packed->length);
    } else {
      views_.push_back(input(operand));
    }
  }
}

Tile Weights::depth() const { return packed_ ? index_parameter(packed_->length) : views_.front().shape(-2); }

std::vector<PackedTile> Weights::load_packed(const std::vector<Tile>& origin, std::int64_t k, std::int64_t n,
                                             const Tile& wanted) const {
  std::vector<Tile> by_rows(origin.begin(), origin.end() - 2);
  by_rows.insert(by_rows.end(), origin.rbegin(), origin.rbegin() + 2);
  std::vector<PackedTile> tiles;
  tiles.reserve(packed_views_.size());
  for (const PackedView& view : packed_views_) tiles.push_back(view.load(by_rows, n, k, wanted));
  return tiles;
}

void Weights::multiply(const std::function<Tile()>& left, std::int64_t k, const std::vector<Tile>& origin,
                       std::vector<Tile>& accumulators, Precision precision) const {
  const std::int64_t n = accumulators.front().shape(1);
  std::vector<Tile> plain;
  plain.reserve(views_.size());
  for (const View& view : views_) plain.push_back(load(view, origin, {k, n}));
  const std::vector<PackedTile> packed = load_packed(origin, k, n);

  const Tile a = left();
  for (std::size_t i = 0; i < accumulators.size(); ++i) {
    accumulators[i] = packed_ ? dot(a, transpose(packed[i].quantized()), accumulators[i])
                              : dot(a, plain[i], accumulators[i], precision);
  }
}

// Each thread keeps its own part of every sum, so that threads meet only once, after the last pass.
std::vector<Tile> Weights::multiply_in_passes(const std::function<Tile()>& left, const Passes& plan,
                                              const std::vector<Tile>& origin) const {
  const std::int64_t k = plan.tile.k, n = plan.tile.n, width = plan.width;
  std::vector<PackedTile> weights = load_packed(origin, k, width);
  const Tile row = left();
  const std::int64_t passes = n / width, count = weights.front().codes.shape(1) / 4;
  std::vector<Tile> parts(weights.size(), zeros({count, passes, width}, float32));
  for (const Tile pass : range(0, passes)) {
    std::vector<Tile> further = origin;
    further.back() = origin.back() + (pass + 1) * width;
    const std::vector<PackedTile> next = load_packed(further, k, width, pass + 1 < passes);
    for (std::size_t i = 0; i < parts.size(); ++i) {
      const Tile own = partial_dots(row, transpose(weights[i].quantized()));
      parts[i] = where(iota({passes, 1}, 0) == pass, expand_dims(own, 1), parts[i]);
      weights[i] = next[i];
    }
  }
  std::vector<Tile> accumulators;
  accumulators.reserve(parts.size());
  for (const Tile& part : parts) accumulators.push_back(reshape(sum(reshape(part, {count, n}), {.axis = 0}), {1, n}));
  return accumulators;
}

Grid unpack(const Operand& words, const Packing& packing, const Operand& out) {
  const std::int64_t rows = out.shape[0], length = out.shape[1];
  // On a GPU each thread unpacks a whole group, if that leaves enough blocks.
  const std::int64_t by_groups = std::int64_t{Packing::group} * target().block_threads;
  const bool is_large = target().hides_latency() && rows * length >= by_groups * target().compute_units;
  const std::int64_t elements = is_large ? by_groups : std::clamp<std::int64_t>(target().tile_elements(), 256, 2048);
  const std::int64_t width = std::min<std::int64_t>(elements, 512), height = rows == 1 ? 1 : elements / width;
  const Tile columns = index_parameter(ceil_div(length, width));
  const Tile row = block_id(0) / columns * height, column = block_id(0) % columns * width;
  const PackedTile tile = PackedView(words, packing, length).load({row, column}, height, width);
  store(output(out), {row, column}, dequantize(tile.quantized()));
  return {ceil_div(rows, height) * ceil_div(length, width)};
}

}  // namespace tegula::kernels
