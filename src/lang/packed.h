// Tiles of quantised weights, and their products.
#pragma once

#include <optional>
#include <vector>

#include "lang/packing.h"
#include "lang/trace.h"

namespace tegula::lang {

/// A tile [rows, length] of weights, as a tile of each plane. One that the packing lacks is absent.
struct PackedTile {
  Packing packing;
  Tile codes;
  std::optional<Tile> high;
  Tile scales;
  std::optional<Tile> multipliers;
};

/// Matrices whose rows of `length` weights are the uint32 `words` [..., rows, words of a row].
class PackedView {
 public:
  PackedView(const Operand& words, const Packing& packing, std::int64_t length);

  /// What a view binds. The codes have a binding to themselves, since typed memory is only as wide as its narrowest
  /// load.
  static std::vector<Operand> bindings(const Operand& words, const Packing& packing, std::int64_t length);

  /// `length` is whole blocks, or whole groups that divide one, and the origin's last entry is a multiple of it. Beyond
  /// the matrix, or unless `wanted`, the weights are 0.
  PackedTile load(std::vector<Tile> origin, std::int64_t rows, std::int64_t length, const Tile& wanted = true) const;

 private:
  Packing packing_;
  View codes_, high_, scales_, multipliers_;
};

/// The weights, in float32, which holds them as exactly as their format defines them.
Tile unpack(const PackedTile& weights);

/// A tile [1, length], made ready for products with any number of tiles of weights, on a GPU.
class GroupedRow {
 public:
  explicit GroupedRow(const Tile& row);

  /// The part of the product that each 16 bytes of codes give, which one thread holds: [parts, rows of weights].
  Tile partial_dots(const PackedTile& weights) const;

 private:
  Tile values_;
  Tile sums_;  // Of each half of a group.
};

/// `sum + a · weightsᵀ`, in float32. A matrix unit takes the weights rounded to the dtype of `a`.
///
/// A block that is one stream of vector instructions gets it as one `Opcode::dot`, of (float32 a, codes, sum, high,
/// scales, multipliers), with the codes for any plane that is absent, and the packing as its attributes.
Tile dot_packed(const Tile& a, const PackedTile& weights, const Tile& sum);

/// "bits=4, zero=8, block=32, offsets=0".
std::string to_string(const Packing& packing);

/// The packing of such a `dot`, and nothing for a plain one.
std::optional<Packing> packing_of(const ir::Op& dot);

}  // namespace tegula::lang
