// Two-sided Jacobi on symmetric matrices that lie wholly in one block's tiles.
//
// The indices form two halves, and index k of the first meets index k of the second, so a matrix is four quadrants and
// a round of rotations is elementwise. Between rounds one pair changes sides and the second half moves on by one place.
// In this ring every two indices meet once in a sweep, which leaves them all in reverse order.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "tegula/lang.h"

namespace tegula::kernels {

/// A matrix of `n` rows is diagonal once the root mean square of what lies off its diagonal is down to this. The scale
/// of `squared_norm` must be near 1.
lang::Tile negligible_entry(const lang::Tile& squared_norm, const lang::Tile& n);

/// Each tile here has three axes, and the first counts matrices.
class Jacobi {
 public:
  /// Gives the entries at `rows` and `columns`, as a tile of `shape`. Those past the end of a matrix must be 0.
  using Entries = std::function<lang::Tile(const lang::Tile& rows, const lang::Tile& columns, const Shape& shape)>;
  /// A tile for each half of the indices, which run along its last axis.
  using Halves = std::vector<lang::Tile>;

  /// Takes `count` matrices of twice `pairs` rows, in tiles that have room for `size`.
  Jacobi(std::int64_t count, std::int64_t size, const lang::Tile& pairs, const Entries& entries);

  lang::Tile largest_magnitude() const;
  lang::Tile squared_norm() const;
  /// Replaces each entry by a function of it that keeps 0.
  void transform(const std::function<lang::Tile(const lang::Tile&)>& function);

  /// Sweeps until the norm off the diagonal is at most `tolerance`, and says which matrices got there. Entries up to
  /// `negligible` are dropped rather than rotated away. No matrix depends on the others. Unless `whole`, a sweep
  /// only pairs indices of different halves, in half the rounds.
  lang::Tile diagonalize(const lang::Tile& negligible, const lang::Tile& tolerance, const lang::Tile& most_sweeps,
                         const lang::Tile& whole = true);

  /// The index that each place had at first.
  const Halves& indices() const { return indices_; }
  const Halves& diagonal() const { return diagonal_; }
  /// The columns of the product of all rotations.
  const Halves& vectors() const { return vectors_; }
  /// The rows of one half and the columns of another.
  lang::Tile quadrant(int rows, int columns) const;
  /// Where each place comes in the ascending order of `keys`. Equal keys keep their first order.
  Halves ranks(const Halves& keys) const;

 private:
  lang::Tile off_diagonal_squares() const;
  void sweep(const lang::Tile& active, const lang::Tile& negligible, const lang::Tile& whole);
  void rotate(const lang::Tile& negligible, const lang::Tile& swapped);
  void advance(const lang::Tile& source);

  std::int64_t count_, half_;
  lang::Tile pairs_;
  lang::Tile place_;  // [1, 1, half]
  Halves indices_, diagonal_, vectors_;
  // What this sweep has added to the diagonal. Added one by one, the last small changes would all be rounded away.
  Halves changes_;
  std::vector<lang::Tile> quadrants_;  // Row by row, with zeros in place of `diagonal_`.
  lang::Tile pivots_;                  // The entry between the indices of each pair.
};

/// Turns a tile that runs along the columns into one that runs along the rows.
lang::Tile along_rows(const lang::Tile& x);

}  // namespace tegula::kernels
