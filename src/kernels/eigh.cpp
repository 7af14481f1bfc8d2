#include "kernels/eigh.h"

#include <algorithm>
#include <limits>

#include "core/extent.h"
#include "kernels/axes.h"
#include "kernels/jacobi.h"

namespace tegula::kernels {
namespace {

using namespace lang;

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();
/// Block Jacobi is done with most matrices after this many sweeps, and changes its ways for the rest.
constexpr int usual_sweeps = 8;
constexpr const char* unconverged = "eigh: matrix {} is not diagonal after {} sweeps";

/// Brings a matrix's largest magnitude near 1, exactly, so that no square overflows or vanishes. A matrix that is not
/// finite becomes zeros, and its results NaN.
class Scaling {
 public:
  explicit Scaling(const Tile& largest) : finite_(isfinite(largest)), up_(0), down_(0) {
    const bool wide = largest.dtype() == float64;
    const int fraction_bits = wide ? 52 : 23;
    const int bias = wide ? 1023 : 127;
    const Tile exponent = bitcast(largest, wide ? uint64 : uint32) >> fraction_bits;
    const Tile normal = minimum(maximum(exponent, 1), 2 * bias - 1);
    up_ = bitcast(normal << fraction_bits, largest.dtype());
    down_ = bitcast((2 * bias - normal) << fraction_bits, largest.dtype());
  }

  Tile entry(const Tile& x) const { return where(finite_, x * down_, 0); }
  Tile value(const Tile& x) const { return vector(x * up_); }
  Tile vector(const Tile& x) const { return where(finite_, x, not_a_number); }

 private:
  Tile finite_, up_, down_;
};

Tile load_symmetric(const View& a, const Tile& batch, const Tile& rows, const Tile& columns, const Shape& shape) {
  return load(a, {batch, maximum(rows, columns), minimum(rows, columns)}, shape);
}

/// The rows of the largest matrix that one block holds, with its vectors.
std::int64_t largest_on_chip(Dtype dtype, const Target& target) {
  if (compiles_slowly(target)) return 16;
  const bool large = !target.has_threads() || (target.max_threads >= 512 && target.local_bytes >= 48 << 10);
  return (large ? 512 : 256) / itemsize(dtype);
}

/// Gives each thread 16 of a block's `entries`, or as near as can be. Where each entry that a thread holds
/// is slow to compile, they are spread thin.
void share_out(std::int64_t entries, std::int64_t most_threads = 512) {
  const std::int64_t threads =
      compiles_slowly(target()) ? 64 : std::clamp<std::int64_t>(entries / 16, 32, most_threads);
  hint({.threads = static_cast<int>(threads)});
}

/// The two bands that meet as one pair of a round.
class Bands {
 public:
  /// In round r the numbers of a pair add up to r, modulo that of the last band, which takes the one left over. With
  /// the sorting in `solve`, that takes far fewer sweeps on a wide spectrum than the usual round robin. A
  /// spectrum that is crowded at its large end wants the rounds backwards, so later sweeps go both ways, two at a time.
  Bands(const BlockJacobi::Blocking& blocking, const Tile& turn, const Tile& pair)
      : band_(blocking.band), first_(0), second_(0) {
    const Tile last = index_parameter(blocking.rounds);
    const Tile late = turn / last - usual_sweeps;
    const Tile round = where(late >= 0 && late % 4 < 2, last - 1 - turn % last, turn % last);
    const Tile middle = (round + round % 2 * last) / 2;
    const Tile below = (middle + last - pair) % last;
    const Tile above = where(pair == 0, last, (middle + pair) % last);
    first_ = minimum(below, above);
    second_ = maximum(below, above);
  }

  /// The row of the matrix for a row of the pair.
  Tile row(const Tile& index) const { return where(index < band_, first_, second_ - 1) * band_ + index; }
  /// These two alone, where `axis` counts bands.
  View pick(const View& view, int axis) const { return view.narrow(axis, first_, 2, second_ - first_); }

 private:
  std::int64_t band_;
  Tile first_, second_;
};

/// `matrices` with the axes [batch, band, row, band, column].
Operand in_bands(Operand matrices, std::int64_t band) {
  const std::int64_t bands = matrices.shape[1] / band;
  matrices.shape = {matrices.shape[0], bands, band, bands, band};
  matrices.strides = row_major_strides(matrices.shape);
  return matrices;
}

/// Folds what lies below the diagonal of `matrix` into one tile, and with `diagonal`, that too. One block does it all,
/// which is little beside a sweep.
Tile fold_triangle(const View& matrix, bool diagonal, const std::function<Tile(const Tile&, const Tile&)>& fold) {
  const bool large = target().max_threads >= 1024 && matrix.dtype() == float32;
  const std::int64_t side = std::min<std::int64_t>(large ? 128 : 64, target().tile_elements() / 8);
  share_out(side * side, 1024);
  Tile folded = zeros({side, side}, matrix.dtype());
  for (const Tile row : range(0, matrix.shape(0), side)) {
    for (const Tile column : range(0, row + 1, side)) {
      const Tile below = column - row + iota({1, side}, 1) < iota({side, 1}, 0) + (diagonal ? 1 : 0);
      folded = fold(folded, where(below, load(matrix, {row, column}, {side, side}), 0));
    }
  }
  return folded;
}

}  // namespace

bool fits_on_chip(const Eigh& problem, const Target& target) {
  return problem.a.shape[1] <= largest_on_chip(problem.a.dtype, target);
}

Grid eigh_on_chip(const Eigh& problem) {
  constexpr int most_sweeps = 100;
  const std::int64_t size = std::max<std::int64_t>(ceil_pow2(problem.a.shape[1]), 4);
  const std::int64_t count =
      std::max<std::int64_t>(std::clamp<std::int64_t>(target().tile_elements(), 256, 1024) / (size * size), 1);
  share_out(count * size * size);

  const View a = input(problem.a);
  const Tile first = block_id(0) * count;
  const Tile n = a.shape(1);
  Jacobi jacobi(count, size, (n + 1) / 2, [&](const Tile& rows, const Tile& columns, const Shape& shape) {
    return load_symmetric(a, first, rows, columns, shape);
  });
  const Scaling scaling(jacobi.largest_magnitude());
  jacobi.transform([&](const Tile& x) { return scaling.entry(x); });
  const Tile negligible = negligible_entry(jacobi.squared_norm(), n);
  const Tile converged = jacobi.diagonalize(negligible, negligible * astype(n, a.dtype()), most_sweeps);
  check(converged, unconverged, {first + iota({count, 1, 1}, 0), most_sweeps});

  // Padding comes last, where stores skip it.
  Jacobi::Halves keys;
  for (const int half : {0, 1}) keys.push_back(where(jacobi.indices()[half] < n, jacobi.diagonal()[half], infinity));
  const Jacobi::Halves ranks = jacobi.ranks(keys);
  for (const int half : {0, 1}) {
    const Shape line = {count, size / 2};
    store(output(problem.values), {first, reshape(ranks[half], line)}, reshape(scaling.value(keys[half]), line));
    store(output(problem.vectors), {first, 0, ranks[half]}, scaling.vector(jacobi.vectors()[half]));
  }
  return {ceil_div(problem.a.shape[0], count)};
}

BlockJacobi::Blocking BlockJacobi::Blocking::choose(const Eigh& problem, const Target& target) {
  const std::int64_t n = problem.a.shape[1];
  const std::int64_t band = std::max<std::int64_t>(largest_on_chip(problem.a.dtype, target) / 4, 8);
  const std::int64_t pairs = ceil_div(n, 2 * band);
  // The slowest spectra known, which crowd geometrically towards their ends, take about half of this.
  const std::int64_t sweeps = std::int64_t{problem.a.dtype == float64 ? 5 : 3} * exact_log2(ceil_pow2(n));
  return {band, round_up(n, band), pairs, 2 * pairs - 1, sweeps};
}

Grid BlockJacobi::survey() const {
  const auto larger = [](const Tile& so_far, const Tile& x) { return maximum(so_far, abs(x)); };
  store(output(largest), {block_id(0)}, max(fold_triangle(input(problem.a)[block_id(0)], true, larger)));
  store(output(negligible), {block_id(0)}, 1);
  return {problem.a.shape[0]};
}

Grid BlockJacobi::prepare() const {
  const std::int64_t side = 2 * blocking.band;
  share_out(side * side);
  const Tile batch = block_id(2);
  const Tile row = block_id(1) * side;
  const Tile column = block_id(0) * side;
  const Tile rows = row + iota({side, 1}, 0);
  const Tile columns = column + iota({1, side}, 1);
  const Scaling scaling(load(input(largest), {batch}));
  const Tile entries = load_symmetric(input(problem.a), batch, rows, columns, {side, side});
  store(output(matrix), {batch, row, column}, scaling.entry(entries));
  store(output(basis), {batch, row, column}, rows == columns);
  return {blocking.pairs, blocking.pairs, problem.a.shape[0]};
}

Grid BlockJacobi::judge() const {
  const Tile batch = block_id(0);
  const View verdicts = output(negligible);
  if_(load(verdicts, {batch}) > 0, [&] {
    const View a = input(matrix)[batch];
    const auto add_square = [](const Tile& so_far, const Tile& x) { return fma(x, x, so_far); };
    const Tile off = 2 * sum(fold_triangle(a, false, add_square));
    const std::int64_t run = 8 * blocking.band;
    Tile on = zeros({run}, a.dtype());
    const Scaling scaling(load(input(largest), {batch}));
    for (const Tile start : range(0, a.shape(0), run)) {
      const Tile index = start + iota({run});
      const Tile entries = load(a, {index, index}, {run});
      on = add_square(on, entries);
      store(output(diagonal), {batch, start}, scaling.value(entries));
    }

    const Tile n = parameter(problem.a.shape[1], a.dtype());
    const Tile least = negligible_entry(off + sum(on), n);
    store(verdicts, {batch}, where(sqrt(off) > least * n, least, 0));
  });
  return {problem.a.shape[0]};
}

Grid BlockJacobi::solve() const {
  const Tile turn = parameter(0, int32);
  const std::int64_t band = blocking.band;
  share_out(4 * band * band);
  const Tile batch = block_id(1);
  const Tile least = load(input(negligible), {batch});
  if_(least > 0, [&] {
    const View a = output(matrix);
    const Bands bands(blocking, turn, block_id(0));
    Jacobi jacobi(1, 2 * band, band, [&](const Tile& rows, const Tile& columns, const Shape& shape) {
      return load_symmetric(a, batch, bands.row(rows), bands.row(columns), shape);
    });
    // One sweep here is enough for most matrices, and since the last round has left each band nearly diagonal, most
    // need only be across the two. A matrix that is slow to converge gets more.
    const Tile rounds = index_parameter(blocking.rounds);
    const Tile sweeps = 1 + turn / rounds / usual_sweeps;
    jacobi.diagonalize(least, least * (band / 2), sweeps, sweeps > 1 || turn % rounds % 4 == 0);

    // The largest magnitudes move to the first bands, and the padding stays last. The odd factor keeps apart the
    // clusters at x and at -x, which many spectra have.
    const auto key = [&](int half) { return minimum(-jacobi.diagonal()[half], 0.83 * jacobi.diagonal()[half]); };
    const Jacobi::Halves ranks = jacobi.ranks({key(0), key(1)});
    for (const int j : {0, 1}) {
      store(output(rotations)[batch], {block_id(0), 0, ranks[j]}, jacobi.vectors()[j]);
      for (const int i : {0, 1}) {
        store(a, {batch, bands.row(along_rows(ranks[i])), bands.row(ranks[j])}, jacobi.quadrant(i, j));
      }
    }
  });
  return {blocking.pairs, problem.a.shape[0]};
}

Grid BlockJacobi::update() const {
  const Tile turn = parameter(0, int32);
  const std::int64_t band = blocking.band;
  const Shape square = {2 * band, 2 * band};
  const Shape quarters = {2, band, 2, band};
  share_out(4 * band * band);
  const Tile batch = block_id(2);
  if_(load(input(negligible), {batch}) > 0, [&] {
    const Bands rows(blocking, turn, block_id(1));
    const Bands columns(blocking, turn, block_id(0));
    const auto crossing = [&](const Operand& matrices, const Bands& down, const Bands& across) {
      return across.pick(down.pick(output(in_bands(matrices, band))[batch], 0), 2);
    };
    const auto read = [&](const View& view) { return reshape(load(view, {0, 0, 0, 0}, quarters), square); };
    const auto write = [&](const View& view, const Tile& x) { store(view, {0, 0, 0, 0}, reshape(x, quarters)); };
    const auto rotation = [&](const Tile& pair) { return load(input(rotations), {batch, pair, 0, 0}, square); };

    const Tile right = rotation(block_id(0));
    const View vectors = crossing(basis, rows, columns);
    write(vectors, dot(read(vectors), right));
    // `solve` has done the squares on the diagonal, and those above it mirror those below.
    if_(block_id(0) < block_id(1), [&] {
      const View entries = crossing(matrix, rows, columns);
      const Tile rotated = dot(transpose(rotation(block_id(1))), dot(read(entries), right));
      write(entries, rotated);
      write(crossing(matrix, columns, rows), transpose(rotated));
    });
  });
  return {blocking.pairs, blocking.pairs, problem.a.shape[0]};
}

Grid BlockJacobi::finish() const {
  const std::int64_t width = blocking.band;
  const std::int64_t height = width * std::clamp<std::int64_t>(target().tile_elements() / 512, 1, 4);
  share_out(height * width);
  const Tile batch = block_id(1);
  check(load(input(negligible), {batch}) == 0, unconverged, {batch, index_parameter(blocking.sweeps)});
  const View values = input(diagonal)[batch];
  const View vectors = output(problem.vectors)[batch];
  const Tile n = vectors.shape(0);
  const Tile first = block_id(0) * width;
  const Tile column = first + iota({1, width}, 1);
  const Tile value = load(values, {column}, {1, width});
  const auto part_of_basis = [&](const Tile& row) { return load(input(basis), {batch, row, first}, {height, width}); };

  Tile earlier = zeros({height, width}, int32);
  Tile squares = zeros({height, width}, values.dtype());
  for (const Tile row : range(0, n, height)) {
    const Tile other = row + iota({height, 1}, 0);
    const Tile other_value = load(values, {other}, {height, 1});
    // If one value is NaN they all are, and they keep their order.
    earlier += astype(other < n && (other_value < value || (!(other_value > value) && other < column)), int32);
    const Tile part = part_of_basis(row);
    squares = fma(part, part, squares);
  }
  const Tile rank = where(column < n, sum(earlier, {.axis = 0, .keepdims = true}), n);
  store(output(problem.values), {batch, rank}, value);

  // The cosine of a small rotation rounds to 1, so the vectors have grown a little.
  const Tile length = sqrt(sum(squares, {.axis = 0, .keepdims = true}));
  for (const Tile row : range(0, n, height)) {
    store(vectors, {row, rank}, where(isnan(value), value, part_of_basis(row) / length));
  }
  return {blocking.size / width, problem.a.shape[0]};
}

}  // namespace tegula::kernels
