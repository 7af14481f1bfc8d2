#include "kernels/weights.h"

#include <algorithm>
#include <utility>

#include "core/extent.h"

namespace tegula::kernels {
namespace {

using namespace lang;

Operand transposed(Operand x) {
  std::swap(x.shape.end()[-2], x.shape.back());
  std::swap(x.strides.end()[-2], x.strides.back());
  return x;
}

// A thread takes one vector of codes from each of several rows, which share its part of the left operand. A block
// takes whole rows where it can, so that all its loads are under way at once.
ProductBlocking packed_row_blocking(const ProductSizes& sizes, const Packing& packing, const Target& target) {
  const std::int64_t vector = Packing::group * 4 / packing.code_words();
  if (target.emulated) return {1, 8, Packing::group, {.threads = static_cast<int>(8 * Packing::group / vector)}};
  const std::int64_t threads =
      std::clamp<std::int64_t>(ceil_pow2(sizes.k / vector), 32, std::min(256, target.max_threads));
  const bool plenty = sizes.batch * sizes.m * sizes.n * sizes.products / 8 * threads >= 192 * target.compute_units;
  return {1, (plenty ? 8 : 4) / sizes.products, threads * vector, {.threads = static_cast<int>(threads)}};
}

}  // namespace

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
  sizes.aligned = false;  // The weights pass through registers.
  if (target.max_threads > 1 && is_thin(sizes.m)) return packed_row_blocking(sizes, packed->packing, target);
  ProductBlocking tile = choose_blocking(sizes, target);
  tile.k = whole_steps(tile.k, packed, target);
  return tile;
}

std::int64_t whole_steps(std::int64_t k, const std::optional<Packed>& packed, const Target& target) {
  return packed ? round_up(k, target.max_threads == 1 ? packed->packing.block : Packing::group) : k;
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

void Weights::multiply(const Tile& left, const std::vector<Tile>& origin, std::vector<Tile>& sums) const {
  const std::int64_t k = left.shape(1), n = sums.front().shape(1);
  for (std::size_t i = 0; i < views_.size(); ++i) sums[i] = dot(left, load(views_[i], origin, {k, n}), sums[i]);
  if (!packed_) return;

  std::vector<Tile> by_rows(origin.begin(), origin.end() - 2);
  by_rows.insert(by_rows.end(), origin.rbegin(), origin.rbegin() + 2);
  // Unpacking is long, so all the loads start before it.
  std::vector<PackedTile> tiles;
  tiles.reserve(packed_views_.size());
  for (const PackedView& view : packed_views_) tiles.push_back(view.load(by_rows, n, k));
  for (std::size_t i = 0; i < tiles.size(); ++i) sums[i] = dot_packed(left, tiles[i], sums[i]);
}

Grid unpack(const Operand& words, const Packing& packing, const Operand& out) {
  const std::int64_t rows = out.shape[0], length = out.shape[1];
  const std::int64_t height = target().emulated || rows == 1 ? 1 : 4, width = target().emulated ? 256 : 512;
  const Tile row = block_id(0) * height, column = block_id(1) * width;
  store(output(out), {row, column}, unpack(PackedView(words, packing, length).load({row, column}, height, width)));
  return {ceil_div(rows, height), ceil_div(length, width)};
}

}  // namespace tegula::kernels
