#include "core/bits.h"
#include "core/extent.h"
#include "lang/arguments.h"
#include "lang/decay.h"
#include "tegula/lang_library.h"

namespace tegula::lang {
namespace {

using Reduction = Tile (*)(const Tile&, const ReduceOptions&, Where);

/// Two plain reductions, since a reduction of pairs would compare and move both at each of its steps.
Tile first_extreme(const char* name, Reduction extreme, const Tile& x, const ReduceOptions& options, Where at) {
  const Recorder& recorder = Recorder::at(at);
  const Shape shape = x.shape();
  const int axis = options.axis ? resolve_axis(recorder, name, *options.axis, shape.size()) : 0;
  const std::int64_t count = options.axis ? shape[axis] : element_count(shape);
  const Tile positions = options.axis ? iota(shape, axis, at) : reshape(lang::iota({count}, 0, at), shape, at);
  Tile found = x == extreme(x, {options.axis, true}, at);
  if (is_floating(x.dtype())) found = found || isnan(x);
  return min(where(found, positions, count - 1), options, at);
}

}  // namespace

Tile cdiv(const Tile& x, const Tile& y) {
  Recorder::current().require(is_integer(x.dtype()) && is_integer(y.dtype()), "cdiv: needs integers, not ", x.dtype(),
                              " and ", y.dtype());
  // Unlike (x + y - 1) / y, this cannot overflow.
  const Tile rest = x % y;
  return x / y + (rest != 0 && (rest < 0) == (y < 0));
}

Tile sigmoid(const Tile& x) {
  if (is_narrow_float(x.dtype())) return astype(sigmoid(astype(x, float32)), x.dtype());
  if (!is_floating(x.dtype())) return sigmoid(x * 1.0);
  const Tile small = decay(-abs(x));
  // An exact division branches on a GPU, which makes a product's epilogue spill. From 1 to 2, this is as good.
  const Tile divisor = 1 + small;
  return where(x < 0, small, 1) * rsqrt(divisor * divisor);
}

Tile argmax(const Tile& x, const ReduceOptions& options, Where where) {
  return first_extreme("argmax", max, x, options, where);
}

Tile argmin(const Tile& x, const ReduceOptions& options, Where where) {
  return first_extreme("argmin", min, x, options, where);
}

}  // namespace tegula::lang
