#include "kernels/cross_entropy.h"

#include <algorithm>
#include <limits>

#include "core/bits.h"
#include "core/extent.h"
#include "kernels/edges.h"
#include "lang/decay.h"

namespace tegula::kernels {

using namespace lang;

Grid cross_entropy(const CrossEntropy& problem) {
  constexpr double minus_infinity = -std::numeric_limits<double>::infinity();
  const Shape& shape = problem.logits.shape;
  const std::int64_t width = std::min(ceil_pow2(shape[1]), target().tile_elements());
  const std::int64_t height = target().tile_elements() / width;
  const Shape extent{height, width};
  // With more elements to a thread, the largest of each pass costs less to find.
  if (target().hides_latency()) hint({.threads = target().block_threads / 2});
  const Dtype dtype = problem.loss.dtype;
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
  const auto take_in = [&](const Tile& logits, const Tile& first, const Tile& end) {
    const Tile places = iota({1, width}, 1);
    const Tile x = where(places < end - first, astype(logits, dtype), minus_infinity);
    const Tile new_top = maximum(top, max(x, by_row));
    const Tile base = where(new_top == minus_infinity, 0, new_top);
    const Tile is_target = places == wanted - first;
    others = others * decay(top - base) + where(is_target, 0, decay(x - base));
    picked = where(is_target, x, picked);
    top = new_top;
  };
  Formula body = problem.logits, rest = problem.logits;
  const std::int64_t aligned = aligned_columns(shape, body.arrays(), target());
  Span{-1, 0, aligned}.narrow(body.shape, body.arrays());
  const Evaluator logits(body);
  const Tile end = index_parameter(aligned);
  for (const Tile first : range(0, end, width)) take_in(logits.at({{row, first}, extent}).front(), first, end);
  if (aligned < shape[1]) {
    Span{-1, aligned, shape[1]}.narrow(rest.shape, rest.arrays());
    take_in(Evaluator(rest).at({{row, 0}, extent}).front(), end, classes);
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
