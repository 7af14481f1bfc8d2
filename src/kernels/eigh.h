// Eigenvalues and eigenvectors of symmetric matrices. The functions that give a `Grid` record within `lang::trace`.
#pragma once

#include <cstdint>

#include "lang/trace.h"

namespace tegula::kernels {

/// `batch` and `n` are at least 1.
struct Eigh {
  lang::Operand a;        ///< [batch, n, n], of float32 or float64. Only its lower triangle is read.
  lang::Operand values;   ///< [batch, n]
  lang::Operand vectors;  ///< [batch, n, n]
};

bool fits_on_chip(const Eigh& problem, const Target& target);
/// The whole of a problem that fits on chip.
Grid eigh_on_chip(const Eigh& problem);

/// Block Jacobi, for the rest. Rows form bands, and in each round every band meets another: `solve` sweeps over the
/// square where the two cross, and `update` applies its rotations to all else.
///
/// The launches are `survey`, `prepare` and `judge`; for each of `sweeps`, `rounds` of `solve` and `update`, and
/// `judge` again; then `finish`. Once `judge` finds a matrix diagonal, all but `finish` leave it alone.
struct BlockJacobi {
  struct Blocking {
    std::int64_t band = 0;   ///< Rows in a band.
    std::int64_t size = 0;   ///< `n`, padded to whole bands.
    std::int64_t pairs = 0;  ///< Of bands. The last band may lie past the end.
    std::int64_t rounds = 0;
    std::int64_t sweeps = 0;

    static Blocking choose(const Eigh& problem, const Target& target);
  };

  Eigh problem;
  Blocking blocking;
  // Scratch, of the problem's dtype.
  lang::Operand largest;     ///< [batch]: the largest magnitude in `a`
  lang::Operand negligible;  ///< [batch]: the size of an entry not worth a rotation, or 0 once the matrix is diagonal
  lang::Operand matrix;      ///< [batch, size, size]: `a`, scaled and rotated
  lang::Operand diagonal;    ///< [batch, size]: that of `matrix` when it was last judged, at the scale of `a`
  lang::Operand basis;       ///< [batch, size, size]: the product of all rotations
  lang::Operand rotations;   ///< [batch, pairs, 2 * band, 2 * band]: those of one round

  Grid survey() const;
  Grid prepare() const;
  Grid judge() const;
  // The first scalar of these two is to count the rounds of all sweeps.
  Grid solve() const;
  Grid update() const;
  Grid finish() const;
};

}  // namespace tegula::kernels
