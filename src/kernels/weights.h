// The right operands of products, plain or packed.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "kernels/blocking.h"
#include "lang/packed.h"

namespace tegula::kernels {

/// Says that an operand [..., k, n] is really the transpose of the words of packed rows, of `length` weights each.
struct Packed {
  Packing packing;
  std::int64_t length = 0;
};

/// With its last two axes swapped.
lang::Operand transposed(lang::Operand x);

/// All that a kernel binds for `operands`.
std::vector<lang::Operand> weight_bindings(const std::vector<lang::Operand>& operands,
                                           const std::optional<Packed>& packed);

/// With packed weights, a GPU's tile has one row or suits a matrix unit, if there is one.
ProductBlocking choose_blocking(ProductSizes sizes, const std::optional<Packed>& packed, const Target& target);

/// A block keeps one whole row of the left operand in registers, and takes its tile `width` columns at a time.
struct Passes {
  ProductBlocking tile;
  std::int64_t width = 1;
};

/// Nothing if steps along k do better.
std::optional<Passes> choose_passes(const ProductSizes& sizes, const std::optional<Packed>& packed,
                                    const Target& target);

/// `k`, or the next length of a step that packed rows can be cut into.
std::int64_t whole_steps(std::int64_t k, const std::optional<Packed>& packed, const Target& target);

/// The right operands of products that share their left one.
class Weights {
 public:
  /// Binds each of `operands`.
  Weights(const std::vector<lang::Operand>& operands, const std::optional<Packed>& packed);

  /// k, the number of terms of a sum.
  lang::Tile depth() const;
  /// Adds to each of `accumulators` the product of `left`, which has `k` columns, with its operand's tile at `origin`.
  /// The weights are on their way while `left` is computed.
  void multiply(const std::function<lang::Tile()>& left, std::int64_t k, const std::vector<lang::Tile>& origin,
                std::vector<lang::Tile>& accumulators, Precision precision = Precision::full) const;
  /// The whole products of the row `left` with each packed operand's tile at `origin`. Each pass loads the weights of
  /// the next.
  std::vector<lang::Tile> multiply_in_passes(const std::function<lang::Tile()>& left, const Passes& plan,
                                             const std::vector<lang::Tile>& origin) const;

 private:
  std::vector<lang::PackedTile> load_packed(const std::vector<lang::Tile>& origin, std::int64_t k, std::int64_t n,
                                            const lang::Tile& wanted = true) const;

  std::optional<Packed> packed_;
  std::vector<lang::View> views_;
  std::vector<lang::PackedView> packed_views_;
};

/// Writes the weights of `words` [rows, words of a row] to `out` [rows, length]. Records within `lang::trace`.
Grid unpack(const lang::Operand& words, const Packing& packing, const lang::Operand& out);

}  // namespace tegula::kernels
