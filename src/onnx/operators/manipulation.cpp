// Rearranging elements.
#include <algorithm>
#include <numeric>

#include "core/extent.h"
#include "onnx/operators.h"
#include "tegula/ops.h"

namespace tegula::onnx {
namespace {

Integers first_axes(std::size_t count) {
  Integers axes(count);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

Values reshape_to(Call& call) {
  Shape shape = call.read_integers(1);
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] == 0 && !call.flag("allowzero")) shape[axis] = call[0].shape(axis);
  }
  return {reshape(call[0], shape)};
}

Values flatten(Call& call) {
  const Tensor x = call[0];
  const int axis = call.integer("axis", 1) == x.ndim() ? x.ndim() : call.axis(x.ndim(), 1);
  return {reshape(x, {extent_of(x.shape(), 0, axis), extent_of(x.shape(), axis, x.ndim())})};
}

Values remove_axes(Call& call) {
  const std::optional<Integers> given = call.read_integers(1, "axes");
  Tensor x = call[0];
  const std::vector<int> axes = resolve_axes(given.value_or(Integers{}), x.ndim());
  for (int axis = x.ndim() - 1; axis >= 0; --axis) {
    if (given ? std::ranges::count(axes, axis) > 0 : x.shape(axis) == 1) x = squeeze(x, axis);
  }
  return {x};
}

Values insert_axes(Call& call) {
  const Integers given = call.has("axes") ? call.integers("axes") : call.read_integers(1);
  Tensor x = call[0];
  std::vector<int> axes = resolve_axes(given, x.ndim() + std::ssize(given));
  std::ranges::sort(axes);
  for (const int axis : axes) x = expand_dims(x, axis);
  return {x};
}

Values transpose(Call& call) {
  const Tensor x = call[0];
  Integers reversed = first_axes(x.ndim());
  std::ranges::reverse(reversed);
  return {permute_dims(x, resolve_axes(call.integers("perm", reversed), x.ndim()))};
}

Values expand(Call& call) { return {broadcast_to(call[0], broadcast_shapes(call[0].shape(), call.read_integers(1)))}; }

Values cut(Call& call) {
  const Integers starts = call.has("starts") ? call.integers("starts") : call.read_integers(1);
  const Integers ends = call.has("ends") ? call.integers("ends") : call.read_integers(2);
  const Integers axes = call.read_integers(3, "axes").value_or(first_axes(starts.size()));
  const Integers steps = call.has(4) ? call.read_integers(4) : Integers(starts.size(), 1);
  require(ends.size() == starts.size() && axes.size() == starts.size() && steps.size() == starts.size(), "the starts ",
          starts, ", ends ", ends, ", axes ", axes, " and steps ", steps, " differ in length");
  Tensor x = call[0];
  for (std::size_t i = 0; i < starts.size(); ++i) {
    const int axis = resolve_axis(axes[i], x.ndim());
    // Unlike Python, ONNX moves a start before the axis onto it, whatever the direction.
    x = slice(x, axis, {std::max(starts[i], -x.shape(axis)), ends[i], steps[i]});
  }
  return {x};
}

Values divide_up(Call& call) {
  const Tensor x = call[0];
  const int axis = call.axis(x.ndim(), 0);
  const std::int64_t extent = x.shape(axis), count = call.output_count();
  require(count > 0 && call.integer("num_outputs", count) == count, "it cannot make its ", count, " outputs");
  std::optional<Integers> sizes = call.read_integers(1, "split");
  if (!sizes) {
    sizes = Integers(count, ceil_div(extent, count));
    sizes->back() = extent - sizes->front() * (count - 1);
  }
  Values parts;
  std::int64_t start = 0;
  for (const std::int64_t size : *sizes) {
    if (size < 0 || size > extent - start) break;
    parts.emplace_back(slice(x, axis, {start, start + size}));
    start += size;
  }
  require(start == extent && parts.size() == sizes->size() && std::ssize(parts) == count, "an axis of ", extent,
          " has no ", count, " parts of sizes ", *sizes);
  return parts;
}

/// A negative width crops.
Tensor pad_or_crop(Tensor x, std::vector<PadWidth> widths, const PadOptions& options) {
  for (int axis = 0; axis < x.ndim(); ++axis) {
    auto& [before, after] = widths[axis];
    require(std::min(before, after) >= -x.shape(axis), "axis ", axis, " of ", x.shape(), " is too short to crop");
    x = slice(x, axis, {before < 0 ? -before : 0, after < 0 ? after : INT64_MAX});
    widths[axis] = {std::max<std::int64_t>(before, 0), std::max<std::int64_t>(after, 0)};
  }
  return pad(x, widths, options);
}

Values border(Call& call) {
  const Tensor x = call[0];
  const Integers pads = call.has("pads") ? call.integers("pads") : call.read_integers(1);
  const std::vector<int> axes = resolve_axes(call.has(3) ? call.read_integers(3) : first_axes(x.ndim()), x.ndim());
  require(pads.size() == 2 * axes.size(), "the pads ", pads, " are not two for each of ", axes.size(), " axes");
  std::vector<PadWidth> widths(x.ndim());
  for (std::size_t i = 0; i < axes.size(); ++i) widths[axes[i]] = {pads[i], pads[i + axes.size()]};

  const std::string mode = call.text("mode", "constant");
  using enum PadMode;
  if (mode != "constant" && mode != "edge" && mode != "reflect" && mode != "wrap") refuse("mode=", mode);
  return {pad_or_crop(x, widths,
                      {mode == "edge"      ? edge
                       : mode == "reflect" ? reflect
                       : mode == "wrap"    ? wrap
                                           : constant,
                       call.has(2) && call.value(2).size() > 0 ? TensorLike(call[2]) : call.real("value", 0)})};
}

Values center_crop_pad(Call& call) {
  const Tensor x = call[0];
  const Integers extents = call.read_integers(1);
  const std::vector<int> axes = resolve_axes(call.integers("axes", first_axes(x.ndim())), x.ndim());
  require(extents.size() == axes.size(), "the shape ", extents, " does not have ", axes.size(), " extents");
  std::vector<PadWidth> widths(x.ndim());
  for (std::size_t i = 0; i < axes.size(); ++i) {
    require(extents[i] >= 0, "the shape ", extents, " has a negative extent");
    const std::int64_t growth = extents[i] - x.shape(axes[i]);
    widths[axes[i]] = {growth / 2, growth - growth / 2};
  }
  return {pad_or_crop(x, widths, {})};
}

std::int64_t block_size(const Call& call) {
  require_rank(call[0], 4, 4);
  const std::int64_t block = call.integer("blocksize");
  require(block > 0 && block <= INT16_MAX, "the blocksize is ", block);
  return block;
}

Values depth_to_space(Call& call) {
  const std::int64_t block = block_size(call);
  const Tensor x = call[0];
  const std::int64_t batch = x.shape(0), depth = x.shape(1) / (block * block), height = x.shape(2), width = x.shape(3);
  const std::string mode = call.text("mode", "DCR");
  if (mode != "DCR" && mode != "CRD") refuse("mode=", mode);
  const Tensor moved = mode == "DCR"
                           ? permute_dims(reshape(x, {batch, block, block, depth, height, width}), {0, 3, 4, 1, 5, 2})
                           : permute_dims(reshape(x, {batch, depth, block, block, height, width}), {0, 1, 4, 2, 5, 3});
  return {reshape(moved, {batch, depth, height * block, width * block})};
}

Values space_to_depth(Call& call) {
  const std::int64_t block = block_size(call);
  const Tensor x = call[0];
  const std::int64_t batch = x.shape(0), depth = x.shape(1), height = x.shape(2) / block, width = x.shape(3) / block;
  const Tensor moved = permute_dims(reshape(x, {batch, depth, height, block, width, block}), {0, 3, 5, 1, 2, 4});
  return {reshape(moved, {batch, depth * block * block, height, width})};
}

Values trilu(Call& call) {
  const std::int64_t k = call.has(1) ? call.read_integer(1) : 0;
  return {call.flag("upper", true) ? triu(call[0], k) : tril(call[0], k)};
}

constexpr Operator rows[] = {
    {"CenterCropPad", center_crop_pad, "axes"},
    {"Concat", [](Call& call) -> Values { return {concat(call.tensors(), call.axis(call[0].ndim(), {}))}; }, "axis"},
    {"DepthToSpace", depth_to_space, "blocksize mode"},
    {"Expand", expand},
    {"Flatten", flatten, "axis"},
    {"Pad", border, "mode pads value"},
    {"Reshape", reshape_to, "allowzero"},
    {"Slice", cut, "axes ends starts"},
    {"SpaceToDepth", space_to_depth, "blocksize"},
    {"Split", divide_up, "axis num_outputs split"},
    {"Squeeze", remove_axes, "axes"},
    {"Tile", [](Call& call) -> Values { return {tile(call[0], call.read_integers(1))}; }, "", 6},
    {"Transpose", transpose, "perm"},
    {"Trilu", trilu, "upper"},
    {"Unsqueeze", insert_axes, "axes"},
};

}  // namespace

Family manipulation_operators() { return rows; }

}  // namespace tegula::onnx
