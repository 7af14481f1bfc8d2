// Reading and writing at positions.
#include "onnx/operators.h"
#include "onnx/runner.h"
#include "tegula/ops.h"

namespace tegula::onnx {
namespace {

Values gather(Call& call) {
  const Tensor x = call[0];
  const int axis = call.axis(x.ndim(), 0);
  // One known position is a view.
  const std::optional<Scalar> known = is_integer(call.value(1).dtype()) ? call.known_number(1, 0) : std::nullopt;
  const std::int64_t at = known ? known->to<std::int64_t>() : INT64_MAX;
  if (at < -x.shape(axis) || at >= x.shape(axis)) return {take(x, call[1], {.axis = axis})};
  return {squeeze(slice(x, axis, {at, at == -1 ? x.shape(axis) : at + 1}), axis)};
}

Values gather_elements(Call& call) {
  Tensor x = call[0];
  const Tensor indices = call[1];
  const int axis = call.axis(x.ndim(), 0);
  require_rank(indices, x.ndim(), x.ndim());
  for (int other = 0; other < x.ndim(); ++other) {
    if (other != axis) x = slice(x, other, {.stop = indices.shape(other)});
  }
  return {take_along_axis(x, indices, {.axis = axis})};
}

/// The last axis of `indices` holds coordinates on the axes of `shape` from `first` on. Gives their row-major number,
/// which is out of range if any of them is.
Tensor linear_index(const Tensor& indices, const Shape& shape, int first) {
  const std::int64_t depth = indices.shape(-1);
  require(depth >= 1 && depth <= std::ssize(shape) - first, "indices of shape ", indices.shape(), " do not address ",
          shape);
  std::optional<Tensor> linear, inside;
  for (std::int64_t i = 0; i < depth; ++i) {
    const std::int64_t extent = shape[first + i];
    const Tensor given = astype(squeeze(slice(indices, -1, {i, i + 1}), -1), int64);
    const Tensor coordinate = where(given < 0, given + extent, given);
    const Tensor fits = coordinate >= 0 && coordinate < extent;
    linear = linear ? *linear * extent + coordinate : coordinate;
    inside = inside ? *inside && fits : fits;
  }
  return where(inside.value(), linear.value(), extent_of(shape, first, first + depth));
}

Values gather_nd(Call& call) {
  const Tensor x = call[0], indices = call[1];
  const int batch_axes = resolve_axis(call.integer("batch_dims", 0), std::min(x.ndim(), indices.ndim()));
  const Tensor linear = linear_index(indices, x.shape(), batch_axes);
  const std::int64_t end = batch_axes + indices.shape(-1), batch = extent_of(x.shape(), 0, batch_axes);
  const Tensor table = reshape(x, {batch, extent_of(x.shape(), batch_axes, end), extent_of(x.shape(), end, x.ndim())});
  Shape shape = linear.shape();
  const Tensor picks = reshape(linear, {batch, extent_of(shape, batch_axes, linear.ndim()), 1});
  shape.insert(shape.end(), x.shape().begin() + end, x.shape().end());
  return {reshape(take_along_axis(table, picks, {.axis = 1}), shape)};
}

decltype(&scatter) scatter_of(const Call& call) {
  const std::string reduction = call.text("reduction", "none");
  if (reduction == "none") return scatter;
  if (reduction == "add") return scatter_add;
  if (reduction == "mul") return scatter_mul;
  if (reduction == "max") return scatter_max;
  if (reduction == "min") return scatter_min;
  refuse("reduction=", reduction);
}

Values scatter_elements(Call& call) {
  return {scatter_of(call)(call[0], call[1], call[2], {.axis = call.axis(call[0].ndim(), 0)})};
}

Values scatter_nd(Call& call) {
  const Tensor x = call[0], linear = linear_index(call[1], x.shape(), 0);
  const std::int64_t depth = call[1].shape(-1), row = extent_of(x.shape(), depth, x.ndim());
  return {reshape(scatter_of(call)(reshape(x, {extent_of(x.shape(), 0, depth), row}), reshape(linear, {linear.size()}),
                                   reshape(call[2], {linear.size(), row}), {}),
                  x.shape())};
}

/// Writes new keys or values into their cache.
Values tensor_scatter(Call& call) {
  const Tensor cache = call[0], update = call[1];
  const int rank = cache.ndim(), axis = call.axis(rank, -2);
  const std::string mode = call.text("mode", "linear");
  if (mode != "linear" && mode != "circular") refuse("mode=", mode);
  Tensor positions = along(arange(update.shape(axis), {.device = call.device()}), axis, rank);
  if (call.has(2)) positions = positions + along(call[2], 0, rank);
  if (mode == "circular") positions = positions % cache.shape(axis);
  return {scatter(cache, broadcast_to(positions, update.shape()), update, {.axis = axis})};
}

Values reverse_sequence(Call& call) {
  const Tensor x = call[0];
  const int time = resolve_axis(call.integer("time_axis", 0), x.ndim());
  const Tensor lengths = along(call[1], resolve_axis(call.integer("batch_axis", 1), x.ndim()), x.ndim());
  const Tensor steps = along(arange(x.shape(time), {.device = call.device()}), time, x.ndim());
  return {take_along_axis(x, where(steps < lengths, lengths - 1 - steps, steps), {.axis = time})};
}

/// Their number must reach the host.
std::vector<Tensor> read_nonzero(const Call& call, int input) {
  if (!call.value(input).is_known()) call.runner().leave_segment();
  return nonzero(call[input].ndim() == 0 ? reshape(call[input], {1}) : call[input]);
}

Values non_zero(Call& call) { return {slice(stack(read_nonzero(call, 0)), 0, {.stop = call[0].ndim()})}; }

Values compress(Call& call) {
  require_rank(call[1], 1, 1);
  TakeOptions options;
  if (call.has("axis")) options.axis = call.axis(call[0].ndim(), {});
  return {take(call[0], read_nonzero(call, 1).front(), options)};
}

Values best(Call& call) {
  const std::int64_t k = call.has("k") ? call.integer("k") : call.read_integer(1);
  const TopK found = top_k(call[0], k, {call.axis(call[0].ndim(), -1), call.flag("largest", true)});
  return {found.values, found.indices};
}

constexpr Operator rows[] = {
    {"Compress", compress, "axis"},
    {"Gather", gather, "axis"},
    {"GatherElements", gather_elements, "axis"},
    {"GatherND", gather_nd, "batch_dims"},
    {"NonZero", non_zero},
    {"ReverseSequence", reverse_sequence, "batch_axis time_axis"},
    {"Scatter", scatter_elements, "axis"},
    {"ScatterElements", scatter_elements, "axis reduction"},
    {"ScatterND", scatter_nd, "reduction"},
    {"TensorScatter", tensor_scatter, "axis mode"},
    {"TopK", best, "axis k largest sorted"},  // Without `sorted`, any order will do.
};

}  // namespace

Family indexing_operators() { return rows; }

}  // namespace tegula::onnx
