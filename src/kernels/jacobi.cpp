#include "kernels/jacobi.h"

#include <limits>

namespace tegula::kernels {
namespace {

using namespace lang;

constexpr ReduceOptions within_matrix = {.axis = 2, .keepdims = true};

Tile flattened(const Tile& x) { return reshape(x, {x.shape(0), 1, x.shape(1) * x.shape(2)}); }

void swap_where(const Tile& condition, Jacobi::Halves& halves) {
  const Tile first = halves[0];
  halves[0] = where(condition, halves[1], first);
  halves[1] = where(condition, first, halves[1]);
}

struct Rotation {
  Tile cos, sin;

  void apply(Tile& first, Tile& second) const {
    const Tile turned = cos * first - sin * second;
    second = sin * first + cos * second;
    first = turned;
  }
};

/// The rotation of at most 45 degrees that clears `pivot`, where the second diagonal entry exceeds the first by `gap`,
/// and its tangent. It needs no division, which would be most of a round's latency.
std::pair<Rotation, Tile> clearing_rotation(const Tile& pivot, const Tile& gap) {
  const Tile inverse_radius = rsqrt(fma(gap, gap, 4 * pivot * pivot));
  const Tile squared_cos = fma(abs(gap) * 0.5, inverse_radius, 0.5);
  const Tile secant = rsqrt(squared_cos);
  const Tile cos = squared_cos * secant;
  const Tile sin = where(gap < 0, -pivot, pivot) * inverse_radius * secant;
  // A bias in `rsqrt` would add up over thousands of rotations.
  const Tile shortfall = fma(-sin, sin, fma(-cos, cos, 1)) * 0.5;
  return {{fma(cos, shortfall, cos), fma(sin, shortfall, sin)}, sin * secant};
}

}  // namespace

Tile along_rows(const Tile& x) { return transpose(x, {0, 2, 1}); }

// What is left then adds half of sqrt(n) * epsilon to the residual, which is less than rounding does.
Tile negligible_entry(const Tile& squared_norm, const Tile& n) {
  const Dtype dtype = squared_norm.dtype();
  const double epsilon =
      dtype == float64 ? std::numeric_limits<double>::epsilon() : std::numeric_limits<float>::epsilon();
  return sqrt(squared_norm / astype(n, dtype)) * (epsilon / 2);
}

Jacobi::Jacobi(std::int64_t count, std::int64_t size, const Tile& pairs, const Entries& entries)
    : count_(count), half_(size / 2), pairs_(astype(pairs, int32)), place_(iota({1, 1, half_}, 2)), pivots_(0) {
  const Shape line = {count, 1, half_};
  // Places past the last pair take no part, and have indices past the end.
  const Halves index = {where(place_ < pairs_, place_, size), where(place_ < pairs_, pairs_ + place_, size)};
  for (const Tile& rows : index) {
    indices_.push_back(broadcast_to(rows, line));
    diagonal_.push_back(entries(rows, rows, line));
    changes_.push_back(zeros(line, diagonal_.back().dtype()));
    const Tile identity = astype(iota({1, size, 1}, 1) == rows, diagonal_.back().dtype());
    vectors_.push_back(broadcast_to(identity, {count, size, half_}));
    for (const Tile& columns : index) {
      quadrants_.push_back(
          where(along_rows(rows) == columns, 0, entries(along_rows(rows), columns, {count, half_, half_})));
    }
  }
  pivots_ = entries(index[0], index[1], line);
}

Tile Jacobi::largest_magnitude() const {
  const Tile off = maximum(abs(quadrants_[1]), maximum(abs(quadrants_[0]), abs(quadrants_[3])));
  return maximum(max(flattened(off), within_matrix), max(maximum(abs(diagonal_[0]), abs(diagonal_[1])), within_matrix));
}

Tile Jacobi::off_diagonal_squares() const {
  Tile squares = 0;
  for (const Tile& quadrant : quadrants_) squares += quadrant * quadrant;
  return sum(flattened(squares), within_matrix);
}

Tile Jacobi::squared_norm() const {
  return off_diagonal_squares() + sum(diagonal_[0] * diagonal_[0] + diagonal_[1] * diagonal_[1], within_matrix);
}

void Jacobi::transform(const std::function<Tile(const Tile&)>& function) {
  for (Tile& half : diagonal_) half = function(half);
  for (Tile& quadrant : quadrants_) quadrant = function(quadrant);
  pivots_ = function(pivots_);
}

Tile Jacobi::diagonalize(const Tile& negligible, const Tile& tolerance, const Tile& most_sweeps, const Tile& whole) {
  const auto is_active = [&] { return off_diagonal_squares() > tolerance * tolerance; };
  Tile active = is_active();
  Tile sweeps = 0;
  while_([&] { return sweeps < most_sweeps && max(astype(active, int32)) > 0; },
         [&] {
           sweep(count_ == 1 ? Tile(true) : active, negligible, whole);
           active = is_active();
           sweeps += 1;
         });
  return !active;
}

// A matrix that is done neither turns nor moves.
void Jacobi::sweep(const Tile& active, const Tile& negligible, const Tile& whole) {
  const Tile moves = active && place_ < pairs_;
  const Tile source = where(moves, where(place_ == 0, pairs_, place_) - 1, place_);
  const Tile least = where(active, negligible, std::numeric_limits<float>::max());
  for (const Tile round : range(where(whole, 2 * pairs_ - 1, pairs_))) {
    rotate(least, whole && active && place_ == round / 2);
    advance(source);
  }
  for (const int half : {0, 1}) {
    indices_[half] = where(moves && whole, 2 * pairs_ - 1 - indices_[half], indices_[half]);
    diagonal_[half] += changes_[half];
    changes_[half] = 0;
  }
}

void Jacobi::rotate(const Tile& negligible, const Tile& swapped) {
  const Tile turns = abs(pivots_) > negligible;
  const Tile gap = (diagonal_[1] - diagonal_[0]) + (changes_[1] - changes_[0]);
  const auto [clearing, tangent] = clearing_rotation(pivots_, gap);
  const Tile cos = where(turns, clearing.cos, 1);
  const Tile sin = where(turns, clearing.sin, 0);
  const Tile moved = where(turns, tangent * pivots_, 0);
  changes_[0] -= moved;
  changes_[1] += moved;
  swap_where(swapped, diagonal_);
  swap_where(swapped, changes_);

  // A further quarter turn makes a pair change sides.
  const Rotation columns = {where(swapped, sin, cos), where(swapped, -cos, sin)};
  // As gathers, the two reach the threads of their rows in one trip through shared memory.
  const Tile row = along_rows(place_);
  const Rotation rows = {gather(along_rows(columns.cos), row, 1), gather(along_rows(columns.sin), row, 1)};
  for (const int i : {1, 2}) quadrants_[i] = where(row == place_, 0, quadrants_[i]);
  columns.apply(vectors_[0], vectors_[1]);
  for (const int i : {0, 2}) columns.apply(quadrants_[i], quadrants_[i + 1]);
  for (const int i : {0, 1}) rows.apply(quadrants_[i], quadrants_[i + 2]);
}

// The gathers stand together, so that they take one trip through shared memory.
void Jacobi::advance(const Tile& source) {
  const Tile next_pivots = place_ * half_ + source;
  const Tile both = flattened(along_rows(source) * half_ + source);
  pivots_ = gather(flattened(quadrants_[1]), next_pivots, 2);
  diagonal_[1] = gather(diagonal_[1], source, 2);
  changes_[1] = gather(changes_[1], source, 2);
  quadrants_[1] = gather(quadrants_[1], source, 2);
  quadrants_[2] = gather(quadrants_[2], along_rows(source), 1);
  quadrants_[3] = reshape(gather(flattened(quadrants_[3]), both, 2), {count_, half_, half_});
  vectors_[1] = gather(vectors_[1], source, 2);
}

Tile Jacobi::quadrant(int rows, int columns) const {
  const Tile& off = quadrants_[2 * rows + columns];
  return rows == columns ? where(along_rows(place_) == place_, diagonal_[rows], off) : off;
}

Jacobi::Halves Jacobi::ranks(const Halves& keys) const {
  Halves ranks;
  for (const int half : {0, 1}) {
    Tile earlier = 0;
    for (const int other : {0, 1}) {
      const Tile key = along_rows(keys[other]);
      earlier += astype(key < keys[half] || (key == keys[half] && along_rows(indices_[other]) < indices_[half]), int32);
    }
    ranks.push_back(sum(earlier, {.axis = 1, .keepdims = true}));
  }
  return ranks;
}

}  // namespace tegula::kernels
