#include "kernels/cross_entropy.h"

#include <algorithm>
#include <limits>

#include "core/bits.h"
#include "core/extent.h"

namespace tegula::kernels {

using namespace lang;

Grid cross_entropy(const CrossEntropy& problem) {
  constexpr double minus_infinity = -std::numeric_limits<double>::infinity();
  const Shape& shape = problem.logits.shape;
  const std::int64_t width = std::min(ceil_pow2(shape[1]), target().tile_elements());
  const std::int64_t height = target().tile_elements() / width;
  const Shape extent{height, width};
  const Dtype dtype = problem.loss.dtype;
  const Evaluator logits(problem.logits);
  const Tile row = block_id(0) * height;
  const Tile classes = index_parameter(shape[1]);

  const Tile given = astype(load(input(problem.targets), {row}, {height}), int64);
  const Tile ignored = given == parameter(problem.ignore_index, int64);
  check(ignored || (given >= 0 && given < classes), "cross_entropy: target {} is out of range for {} classes",
        {given, broadcast_to(classes, {height})});
  const Tile wanted = expand_dims(astype(given, classes.dtype()), 1);

  const ReduceOptions by_row{.axis = 1, .keepdims = true};
  Tile top = full({height, 1}, minus_infinity, dtype);
  // The target's own term is kept apart, since beside it the small loss of a confident answer would round away.
  Tile others = zeros(extent, dtype);
  Tile picked = zeros(extent, dtype);
  for (const Tile first : range(0, classes, width)) {
    const Tile columns = first + iota({1, width}, 1);
    const Tile x = where(columns < classes, astype(logits.at({{row, first}, extent}).front(), dtype), minus_infinity);
    const Tile new_top = maximum(top, max(x, by_row));
    const Tile base = where(new_top == minus_infinity, 0, new_top);
    const Tile is_target = columns == wanted;
    others = others * exp(top - base) + where(is_target, 0, exp(x - base));
    picked = where(is_target, x, picked);
    top = new_top;
  }

  const auto flat = [&](const Tile& column) { return reshape(column, {height}); };
  const Tile lead = top - sum(picked, by_row);
  const Tile own_less_one = where(wanted >= 0 && wanted < classes, expm1(-lead), -1);
  const Tile log_total = log1p(sum(others, by_row) + own_less_one);
  store(output(problem.loss), {row}, where(ignored, 0, flat(lead + log_total)));
  store(output(problem.top), {row}, flat(top));
  store(output(problem.log_total), {row}, flat(log_total));
  return {ceil_div(shape[0], height)};
}

}  // namespace tegula::kernels
