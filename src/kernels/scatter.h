// Updates that land on the rows of a target that their indices name: what all the ways of doing that share, and the
// one by atomics. The others are in tables.h and runs.h.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "lang/trace.h"

namespace tegula::kernels {

/// `multiply_long` is of the uint64 that long_float.h describes.
enum class Combination : std::uint8_t { add, multiply, multiply_long, maximum, minimum, replace };

/// The forms of a combination other than `replace`.
struct Combiner {
  Scalar identity;
  lang::Tile (*of_pair)(const lang::Tile&, const lang::Tile&);
  decltype(&lang::scatter_add) into_tile;  ///< These two may be null.
  decltype(&lang::atomic_add) into_memory;

  static Combiner of(Combination combination, Dtype dtype);
  lang::Tile reduce(const lang::Tile& tile, int axis) const;
};

/// The tiles of an array [outer, rows, inner]. The grid's second axis runs along the rows.
struct RowTiling {
  struct Limits {
    std::int64_t elements = 1, rows = INT64_MAX, columns = 1;
  };

  Shape extent;
  Grid grid;

  RowTiling(const Shape& array, Limits limits, const Target& target);

  /// Of this block's tile, given its first row or each of them.
  std::vector<lang::Tile> origin(const lang::Tile& rows) const;
  /// A tile with an element for each row, shaped to meet them.
  lang::Tile along(const lang::Tile& tile) const;
};

/// The row that each update lands on.
struct Destinations {
  lang::Operand indices;  ///< Of rank 1.
  /// The indices are [outer, length, inner], flattened, and pick the middle coordinate in [outer, extent, inner],
  /// whose flattened positions are the rows.
  std::int64_t outer = 1, length = 0, extent = 0, inner = 1;
  /// With a name, a negative index counts from the end and one out of range is an error. Without, both are dropped.
  std::string raising_operator;

  std::int64_t rows() const { return outer * extent * inner; }
  Dtype dtype() const { return rows() <= INT32_MAX ? int32 : int64; }
  /// Those of `count` updates from `start`. One that is skipped gets -1, and one beyond the last any row.
  lang::Tile at(const lang::Tile& start, std::int64_t count) const;
};

struct Scatter {
  Combination combination = Combination::add;
  lang::Operand target;   ///< [outer, rows, inner]; it is updated in place.
  lang::Operand updates;  ///< [outer, count, inner]

  /// What updates are combined in.
  Dtype wide_dtype() const;
  /// Whether the tile language has a scatter for the combination.
  bool combines_in_tiles() const {
    return combination != Combination::replace && combination != Combination::multiply_long;
  }
  bool has_scalar_rows() const { return target.shape[0] == 1 && target.shape[2] == 1; }
};

/// Whether the device has an instruction for it.
bool suits_atomics(const Scatter& scatter, const Target& target);
Grid scatter_atomically(const Scatter& scatter, const Destinations& destinations);

}  // namespace tegula::kernels
