// Loads tiles of matrices that have a `Packing`.
#pragma once

#include <optional>
#include <vector>

#include "lang/packing.h"
#include "lang/trace.h"
#include "tegula/quantized.h"

namespace tegula::lang {

/// A tile [rows, length] of weights, as a tile of each plane. One that the packing lacks is absent.
struct PackedTile {
  Packing packing;
  Tile codes;
  std::optional<Tile> high;
  Tile scales;
  std::optional<Tile> multipliers;

  /// It records the maths on the scales, which waits for their loads.
  QuantizedTile quantized() const;
};

/// Matrices whose rows of `length` weights are the uint32 `words` [..., rows, words of a row].
class PackedView {
 public:
  PackedView(const Operand& words, const Packing& packing, std::int64_t length);
  /// `codes` are the same words, cut to the first plane.
  PackedView(const View& codes, const View& words, const Packing& packing, std::int64_t length);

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

/// "bits=4, zero=8, block=32, offsets=0, sub_block=0, codes=0, scales=2".
std::string to_string(const Packing& packing);

}  // namespace tegula::lang
