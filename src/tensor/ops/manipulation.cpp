#include "tegula/ops/manipulation.h"

#include <algorithm>

#include "core/extent.h"
#include "graph/scheduler.h"
#include "tensor/apply.h"
#include "tensor/promotion.h"
#include "tensor/transforms/rules.h"
#include "tensor/views.h"

namespace tegula {

using namespace tensor;

namespace {

/// Each input is computed straight into its part of the result.
class Concat : public graph::Primitive {
 public:
  explicit Concat(int axis) : axis_(axis) {}

  std::string name() const override { return "concat"; }
  std::string parameters() const override { return str("axis=", axis_); }

  void schedule(const graph::Op& op, graph::Scheduler& scheduler) const override {
    const int result = op.results.front();
    const Strides strides = row_major_strides(scheduler.type(result).shape);
    std::int64_t offset = 0;
    for (const graph::Use& input : op.inputs) {
      const Shape& shape = input.layout.shape;
      if (input.layout.size() > 0) scheduler.add(scheduler.write(input, {result, Layout::of(shape, strides, offset)}));
      offset += shape[axis_] * strides[axis_];
    }
  }

  std::vector<Tensor> vjp(const Backward& call) const override {
    std::vector<Tensor> parts;
    std::int64_t stop = 0;
    for (const Tensor& input : call.inputs) {
      const std::int64_t start = std::exchange(stop, stop + input.shape(axis_));
      parts.push_back(slice(call.cotangents[0], axis_, {start, stop}));
    }
    return parts;
  }

  std::vector<Tensor> batch(const Batch& call) const override {
    std::vector<Tensor> parts;
    parts.reserve(call.inputs.size());
    for (int i = 0; i < std::ssize(call.inputs); ++i) parts.push_back(batched(call, i));
    return {concat(parts, axis_ + 1)};
  }

 private:
  int axis_;
};

/// `x` under another layout of its value.
Tensor relaid(const Tensor& x, Layout layout) {
  return make_tensor(x.node()->value, Layout::of(std::move(layout.shape), std::move(layout.strides), layout.offset),
                     x.node()->weak);
}

/// The view that `change` makes of any layout of the shape of `x`.
template <class Change>
Tensor rearranged(const Tensor& x, const Change& change) {
  Tensor result = relaid(x, change(x.node()->layout));
  if (!Tape::any()) return result;
  const auto [shape, strides, offset] = change(Layout::row_major(x.shape()));
  Tape::record(std::make_shared<Selection>(Layout::of(shape, strides, offset)), {x}, {result});
  return result;
}

void narrow(Layout& layout, int axis, const Slice& range) {
  require(range.step != 0, "slice: the step on axis ", axis, " is 0");
  const std::int64_t extent = layout.shape[axis];
  const bool forward = range.step > 0;
  const auto bound = [&](const std::optional<std::int64_t>& position, std::int64_t otherwise) {
    if (!position) return otherwise;
    const std::int64_t shift = forward ? 0 : -1;
    return std::clamp(*position < 0 ? *position + extent : *position, shift, extent + shift);
  };
  const std::int64_t start = bound(range.start, forward ? 0 : extent - 1);
  const std::int64_t distance = bound(range.stop, forward ? extent : -1) - start;
  const std::int64_t step = std::clamp(range.step, -extent - 1, extent + 1);
  layout.shape[axis] = std::max<std::int64_t>(forward ? ceil_div(distance, step) : ceil_div(-distance, -step), 0);
  layout.offset += start * layout.strides[axis];
  layout.strides[axis] *= step;
}

/// For each of `rank` axes, whether it is among `axes`.
std::vector<bool> choose_axes(const char* name, const Axes& axes, int rank) {
  std::vector<bool> chosen(rank, !axes.list());
  for (const int each : axes.list().value_or(std::vector<int>{})) {
    const int axis = resolve_axis(name, each, rank);
    require(!chosen[axis], name, ": axis ", each, " is repeated");
    chosen[axis] = true;
  }
  return chosen;
}

Tensor join_along(const char* name, const std::vector<Tensor>& tensors, int axis) {
  common_device(name, tensors);
  const std::vector<Tensor> parts = meet(name, Domain::any, {tensors.begin(), tensors.end()});
  Shape shape = parts.front().shape();
  shape[axis] = 0;
  for (const Tensor& part : parts) {
    Shape expected = shape;
    if (part.ndim() == std::ssize(shape)) expected[axis] = part.shape(axis);
    require(part.shape() == expected, name, ": shapes ", parts.front().shape(), " and ", part.shape(),
            " differ on an axis other than ", axis);
    shape[axis] += part.shape(axis);
    require_shape(name, shape);
  }
  if (parts.size() == 1) return parts.front();
  return apply(std::make_shared<Concat>(axis), parts, {{parts.front().dtype(), shape}}).front();
}

}  // namespace

Tensor tensor::view(const Tensor& x, const Layout& selection) {
  const std::optional<Layout> layout = compose(selection, x.node()->layout);
  const Tensor source = layout ? x : copy(x);
  Tensor result = relaid(source, layout.value_or(selection));
  if (Tape::any()) Tape::record(std::make_shared<Selection>(selection), {source}, {result});
  return result;
}

Tensor tensor::whole(const Tensor& x) {
  const graph::Node& node = *x.node();
  const bool is_whole = node.layout == Layout::row_major(x.shape()) && node.value->type.bytes() == x.nbytes();
  return is_whole ? x : copy(x);
}

Tensor tensor::broadcast(std::string_view name, const Tensor& x, const Shape& shape) {
  if (x.shape() == shape) return x;
  return rearranged(x, [&](const Layout& from) {
    Layout layout{shape, Strides(shape.size(), 0), from.offset};
    const std::int64_t added = std::ssize(shape) - x.ndim();
    for (int axis = 0; axis < x.ndim(); ++axis) {
      require(added >= 0 && (from.shape[axis] == 1 || from.shape[axis] == shape[added + axis]), name, ": shape ",
              from.shape, " does not broadcast to ", shape);
      layout.strides[added + axis] = from.strides[axis];
    }
    return layout;
  });
}

Shape tensor::broadcast_shapes(std::string_view name, const Shape& a, const Shape& b) {
  Shape shape = a.size() >= b.size() ? a : b;
  const Shape& shorter = a.size() >= b.size() ? b : a;
  auto extent = shape.end() - std::ssize(shorter);
  for (const std::int64_t other : shorter) {
    if (*extent == 1) *extent = other;
    if (other != 1 && other != *extent) {
      fail(ErrorCode::invalid_argument, name, ": shapes ", a, " and ", b, " do not broadcast");
    }
    ++extent;
  }
  if (shape != a && shape != b) require_shape(name, shape);
  return shape;
}

Shape broadcast_shapes(const Shape& a, const Shape& b) { return tensor::broadcast_shapes("broadcast_shapes", a, b); }

Tensor reshape(const Tensor& x, const Shape& shape) {
  Shape resolved = shape;
  const auto unknown = std::ranges::find(resolved, -1);
  if (unknown != resolved.end()) *unknown = 1;
  require(std::ranges::count(resolved, -1) == 0, "reshape: shape ", shape, " has more than one extent of -1");
  require_shape("reshape", resolved);
  if (unknown != resolved.end()) {
    require(element_count(resolved) > 0, "reshape: any extent would do for -1 in ", shape);
    *unknown = x.size() / element_count(resolved);
  }
  require(element_count(resolved) == x.size(), "reshape: shape ", x.shape(), " cannot become ", shape);
  return view(x, Layout::row_major(resolved));
}

Tensor permute_dims(const Tensor& x, const std::vector<int>& axes) {
  return rearranged(x, [&](const Layout& from) {
    Layout layout{.offset = from.offset};
    std::vector<bool> seen(x.ndim());
    for (const int each : axes) {
      const int axis = resolve_axis("permute_dims", each, x.ndim());
      seen[axis] = true;
      layout.shape.push_back(from.shape[axis]);
      layout.strides.push_back(from.strides[axis]);
    }
    require(axes.size() == seen.size() && std::ranges::count(seen, false) == 0,
            "permute_dims: ", Shape(axes.begin(), axes.end()), " is no permutation of the axes of shape ", x.shape());
    return layout;
  });
}

Tensor swapaxes(const Tensor& x, int axis1, int axis2) {
  std::vector<int> axes = kernels::axis_range(0, x.ndim());
  std::swap(axes[resolve_axis("swapaxes", axis1, x.ndim())], axes[resolve_axis("swapaxes", axis2, x.ndim())]);
  return permute_dims(x, axes);
}

Tensor matrix_transpose(const Tensor& x) {
  require(x.ndim() >= 2, "matrix_transpose: needs at least two axes, not shape ", x.shape());
  return swapaxes(x, -1, -2);
}

Tensor broadcast_to(const Tensor& x, const Shape& shape) {
  require_shape("broadcast_to", shape);
  return broadcast("broadcast_to", x, shape);
}

Tensor expand_dims(const Tensor& x, int axis) {
  Shape shape = x.shape();
  shape.insert(shape.begin() + resolve_axis("expand_dims", axis, x.ndim() + 1), 1);
  require_shape("expand_dims", shape);
  return reshape(x, shape);
}

Tensor squeeze(const Tensor& x, const Axes& axis) {
  const std::vector<bool> chosen = choose_axes("squeeze", axis, x.ndim());
  Shape shape;
  for (int each = 0; each < x.ndim(); ++each) {
    if (chosen[each] && x.shape(each) == 1) continue;
    if (chosen[each] && axis.list()) {
      fail(ErrorCode::invalid_argument, "squeeze: axis ", each, " of shape ", x.shape(), " does not have extent 1");
    }
    shape.push_back(x.shape(each));
  }
  return reshape(x, shape);
}

Tensor flip(const Tensor& x, const Axes& axis) {
  std::vector<Slice> slices;
  for (const bool chosen : choose_axes("flip", axis, x.ndim())) slices.push_back({.step = chosen ? -1 : 1});
  return slice(x, slices);
}

Tensor slice(const Tensor& x, const std::vector<Slice>& slices) {
  require(std::ssize(slices) <= x.ndim(), "slice: ", slices.size(), " slices are too many for shape ", x.shape());
  return rearranged(x, [&](Layout layout) {
    for (int axis = 0; axis < std::ssize(slices); ++axis) narrow(layout, axis, slices[axis]);
    return layout;
  });
}

Tensor slice(const Tensor& x, int axis, const Slice& range) {
  return rearranged(x, [&](Layout layout) {
    narrow(layout, resolve_axis("slice", axis, x.ndim()), range);
    return layout;
  });
}

std::vector<Tensor> split(const Tensor& x, std::int64_t sections, int axis) {
  const std::int64_t extent = x.shape(resolve_axis("split", axis, x.ndim()));
  require(sections > 0 && extent % sections == 0, "split: an axis of extent ", extent, " has no ", sections,
          " equal parts");
  std::vector<std::int64_t> indices;
  for (std::int64_t i = 1; i < sections; ++i) indices.push_back(extent / sections * i);
  return split(x, indices, axis);
}

std::vector<Tensor> split(const Tensor& x, const std::vector<std::int64_t>& indices, int axis) {
  axis = resolve_axis("split", axis, x.ndim());
  std::vector<Tensor> parts;
  parts.reserve(indices.size() + 1);
  std::int64_t start = 0;
  for (const std::int64_t stop : indices) parts.push_back(slice(x, axis, {std::exchange(start, stop), stop}));
  parts.push_back(slice(x, axis, {.start = start}));
  return parts;
}

Tensor contiguous(const Tensor& x) { return x.node()->layout.is_row_major() ? x : copy(x); }

Tensor concat(const std::vector<Tensor>& tensors, int axis) {
  require(!tensors.empty(), "concat: needs at least one tensor");
  return join_along("concat", tensors, resolve_axis("concat", axis, tensors.front().ndim()));
}

Tensor stack(const std::vector<Tensor>& tensors, int axis) {
  require(!tensors.empty(), "stack: needs at least one tensor");
  axis = resolve_axis("stack", axis, tensors.front().ndim() + 1);
  std::vector<Tensor> parts;
  parts.reserve(tensors.size());
  for (const Tensor& part : tensors) {
    require(part.shape() == tensors.front().shape(), "stack: shapes ", tensors.front().shape(), " and ", part.shape(),
            " differ");
    parts.push_back(expand_dims(part, axis));
  }
  return join_along("stack", parts, axis);
}

}  // namespace tegula
