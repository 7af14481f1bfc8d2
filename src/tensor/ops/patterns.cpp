#include "tegula/ops/patterns.h"

#include <algorithm>

#include "core/extent.h"
#include "tegula/ops.h"
#include "tensor/apply.h"

namespace tegula {

using namespace tensor;

namespace {

/// How far each element of a matrix lies above diagonal `k`.
Tensor height_above(std::int64_t k, std::int64_t rows, std::int64_t columns) {
  const Dtype dtype = rows + columns < INT32_MAX ? int32 : int64;
  return astype(positions({columns}), dtype) - astype(positions({rows, 1}), dtype) - std::clamp(k, -rows, columns);
}

Tensor height_above(const char* name, const Tensor& x, std::int64_t k) {
  require(x.ndim() >= 2, name, ": needs at least two axes, not shape ", x.shape());
  return height_above(k, x.shape(-2), x.shape(-1));
}

/// The element of an axis of `length` that stands at each position, which may lie outside it.
Tensor source_of(const Tensor& position, std::int64_t length, PadMode mode) {
  if (mode == PadMode::wrap) return remainder(position, length);
  if (mode == PadMode::edge || length == 1) return clip(position, {0, length - 1});
  const std::int64_t period = mode == PadMode::reflect ? 2 * length - 2 : 2 * length;
  const Tensor phase = remainder(position, period);
  return where(phase < length, phase, (mode == PadMode::reflect ? period : period - 1) - phase);
}

}  // namespace

Tensor eye(std::int64_t rows, std::int64_t columns, std::int64_t k, const TensorOptions& options) {
  require_shape("eye", {rows, columns});
  return place(astype(height_above(k, rows, columns) == 0, options.dtype.value_or(float32)), options.device);
}

Tensor tril(const Tensor& x, std::int64_t k) { return where(height_above("tril", x, k) <= 0, x, false); }
Tensor triu(const Tensor& x, std::int64_t k) { return where(height_above("triu", x, k) >= 0, x, false); }

Tensor tile(const Tensor& x, const std::vector<std::int64_t>& repetitions) {
  require_shape("tile", repetitions);
  Tensor tiled = x;
  while (tiled.ndim() < std::ssize(repetitions)) tiled = expand_dims(tiled);
  int axis = tiled.ndim() - static_cast<int>(repetitions.size());
  for (const std::int64_t count : repetitions) {
    Shape shape = tiled.shape();
    const auto split = shape.begin() + axis;
    const std::int64_t outer = element_count({shape.begin(), split}), inner = element_count({split, shape.end()});
    require_shape("tile", {outer, count, inner});
    shape[axis++] *= count;
    if (count != 1) tiled = reshape(broadcast_to(reshape(tiled, {outer, 1, inner}), {outer, count, inner}), shape);
  }
  return tiled;
}

Tensor pad(const Tensor& x, const std::vector<PadWidth>& pad_width, const PadOptions& options) {
  require(pad_width.size() == 1 || std::ssize(pad_width) == x.ndim(), "pad: ", pad_width.size(),
          " widths do not suit shape ", x.shape());
  Shape shape = x.shape();
  std::vector<TensorLike> offsets;
  for (int axis = 0; axis < x.ndim(); ++axis) {
    const auto [before, after] = pad_width[pad_width.size() == 1 ? 0 : axis];
    require(std::min(before, after) >= 0 && std::max(before, after) < INT64_MAX / 4, "pad: axis ", axis,
            " cannot grow by ", before, " and ", after);
    shape[axis] += before + after;
    offsets.emplace_back(before);
  }
  require_shape("pad", shape);
  if (shape == x.shape()) return x;

  if (options.mode == PadMode::constant) {
    const Tensor* given = options.constant_values.tensor();
    require(given == nullptr || given->size() == 1, "pad: constant_values must be one value");
    const Tensor fill = given != nullptr ? reshape(astype(*given, x.dtype()), {})
                                         : constant(*options.constant_values.scalar(), x.dtype(), {}, x.device());
    return update_slice(broadcast_to(fill, shape), x, offsets);
  }
  Tensor padded = x;
  for (int axis = 0; axis < x.ndim(); ++axis) {
    if (shape[axis] == x.shape(axis)) continue;
    require(x.shape(axis) > 0, "pad: only a constant can extend empty axis ", axis, " of shape ", x.shape());
    const Tensor position = astype(positions({shape[axis]}), shape[axis] < INT32_MAX / 2 ? int32 : int64);
    padded = take(padded, source_of(position - offsets[axis], x.shape(axis), options.mode),
                  {.axis = axis, .mode = IndexMode::drop});
  }
  return padded;
}

std::vector<Tensor> nonzero(const Tensor& x) {
  require(x.ndim() > 0, "nonzero: needs at least one axis");
  const Tensor order = positions({x.size()}, x.device());
  const Tensor kept = reshape(astype(x, bool_), {x.size()});
  const Tensor ranks = cumulative_sum(kept, {.dtype = order.dtype(), .include_initial = true});
  const auto count = slice(ranks, 0, {.start = -1}).item<std::int64_t>();
  Tensor flat = zeros({count}, {order.dtype(), x.device()});
  if (count == 0) return std::vector(x.ndim(), astype(flat, int64));
  flat = scatter(flat, where(kept, slice(ranks, 0, {.stop = -1}), -1), order, {.mode = IndexMode::drop});

  std::vector<Tensor> coordinates(x.ndim());
  for (int axis = x.ndim() - 1; axis >= 0; --axis) {
    coordinates[axis] = astype(remainder(flat, x.shape(axis)), int64);
    flat = floor_divide(flat, x.shape(axis));
  }
  return coordinates;
}

}  // namespace tegula
