#include "tegula/ops/indexing.h"

#include <algorithm>

#include "core/extent.h"
#include "graph/scheduler.h"
#include "tegula/ops.h"
#include "tensor/transforms/rules.h"
#include "tensor/views.h"

namespace tegula {

using namespace tensor;
using kernels::Formula;

namespace {

/// Its inputs are a table, and indices of the result's shape, whose axes stand in the place of the table's `axis`.
/// Unless it works by element, they are broadcast along the others.
class Lookup : public graph::Primitive {
 public:
  Lookup(bool by_element, int axis, IndexMode mode) : by_element_(by_element), axis_(axis), mode_(mode) {}

  std::string name() const override { return by_element_ ? "take_along_axis" : "take"; }
  std::string parameters() const override {
    return str("axis=", axis_, mode_ == IndexMode::raise ? ", mode=raise" : ", mode=drop");
  }

  void schedule(const graph::Op& op, graph::Scheduler& scheduler) const override {
    const auto& [table, layout] = op.inputs[0];
    const graph::Use result = scheduler.whole(op.results.front());
    const int bindings = scheduler.bindings_left({scheduler.operand(op.inputs[0]), scheduler.operand(result)});
    graph::Fused fused = scheduler.fuse({op.inputs[1]}, {.bindings = bindings, .keep_shape = true});

    Strides strides = layout.strides;
    strides.insert(strides.erase(strides.begin() + axis_), result.layout.shape.size() + 1 - layout.shape.size(), 0);
    const Layout slice = Layout::of(result.layout.shape, strides, layout.offset);
    const Formula::Lookup lookup{graph::to_operand({table, slice}, scheduler.type(table).dtype),
                                 {layout.shape[axis_], layout.strides[axis_]},
                                 mode_ == IndexMode::raise ? name() : ""};
    fused.formula.results = {fused.formula.add({lookup, fused.formula.results})};
    scheduler.add(scheduler.write(std::move(fused), result));
  }

  std::vector<Tensor> vjp(const Backward& call) const override {
    const Tensor& table = call.inputs[0];
    if (call.results[0].size() == 0) return {{}, {}};
    const Tensor indices = by_element_ ? call.inputs[1] : own_indices(call.inputs[1], table.ndim(), 0);
    return {scatter_add(zeros_as(table, table.shape()), indices, call.cotangents[0], {axis_, mode_}), {}};
  }

  std::vector<Tensor> batch(const Batch& call) const override {
    const int rank = call.example_inputs[0].ndim();
    const Shape shape = with_batch(call.size, call.example_results[0].shape());
    if (element_count(shape) == 0) return {zeros_as(call.inputs[0], shape)};
    if (!by_element_ && !call.batched[1]) {
      return {take(call.inputs[0], own_indices(call.inputs[1], rank, 0), {axis_ + 1, mode_})};
    }
    if (!by_element_ && !call.batched[0]) {
      return {move_axis(take(call.inputs[0], own_indices(call.inputs[1], rank, 1), {axis_, mode_}), axis_, 0)};
    }
    const Tensor table = batched(call, 0);
    Shape merged = table.shape();
    merged[axis_ + 1] = -1;
    return {reshape(take_along_axis(table, reshape(batched(call, 1), merged), {axis_ + 1, mode_}), shape)};
  }

 private:
  /// `spread` without the axes that it has from a table of `rank`, which come after those of the batch.
  Tensor own_indices(const Tensor& spread, int rank, int batch_axes) const {
    std::vector<Slice> firsts(spread.ndim());
    std::vector<int> axes;
    for (int axis = 0; axis < rank; ++axis) {
      if (axis != axis_)
        firsts[axes.emplace_back(axis < axis_ ? batch_axes + axis : spread.ndim() - rank + axis)].stop = 1;
    }
    return squeeze(slice(spread, firsts), axes);
  }

  bool by_element_;
  int axis_;
  IndexMode mode_;
};

/// Its inputs are the target, the update, and an offset for each of the moving axes. The window is where the
/// update lies in the target if those are 0.
class UpdateSlice : public graph::Primitive {
 public:
  UpdateSlice(Layout window, Shape moving_axes) : window_(std::move(window)), moving_axes_(std::move(moving_axes)) {}

  std::string name() const override { return "update_slice"; }
  std::string parameters() const override {
    return str("offset=", window_.offset, ", moving_axes=", moving_axes_, '\n', window_.strides);
  }

  void schedule(const graph::Op& op, graph::Scheduler& scheduler) const override {
    const int result = op.results.front();
    const Shape& shape = scheduler.type(result).shape;
    const Strides strides = row_major_strides(shape);
    const graph::Use& update = op.inputs[1];
    std::vector<kernels::Map::Shift> shifts;
    for (const std::int64_t axis : moving_axes_) {
      shifts.push_back({scheduler.operand(op.inputs[2 + shifts.size()]),
                        {shape[axis] - update.layout.shape[axis] + 1, strides[axis]},
                        str("update_slice: offset {} on axis ", axis, " is not between 0 and {}")});
    }
    graph::Step step = scheduler.write(update, {result, window_}, std::move(shifts));
    step.overwrites.push_back({op.inputs[0].value, result});
    scheduler.add(std::move(step));
  }

  std::vector<Tensor> vjp(const Backward& call) const override {
    const Tensor& g = call.cotangents[0];
    std::vector<Tensor> cotangents(call.inputs.size());
    if (call.wanted[0]) {
      std::vector<Tensor> inputs = call.inputs;
      inputs[0] = g;
      inputs[1] = zeros_as(g, window_.shape);
      cotangents[0] = on(inputs);
    }
    if (!call.wanted[1]) return cotangents;
    Layout range = window_;
    for (const std::int64_t axis : moving_axes_) {
      range.shape[axis] = g.shape()[axis];
      range.strides[axis] = Layout::row_major(g.shape()).strides[axis];
    }
    cotangents[1] = view(g, range);
    auto offset = call.inputs.begin() + 2;
    for (const std::int64_t axis : moving_axes_) {
      const Tensor covered = positions({window_.shape[axis]}) + astype(*offset++, int64);
      cotangents[1] = take(cotangents[1], covered, {.axis = static_cast<int>(axis)});
    }
    return cotangents;
  }

  std::vector<Tensor> batch(const Batch& call) const override {
    if (std::count(call.batched.begin() + 2, call.batched.end(), true) > 0) {
      return batch_one_by_one(call, [this](const std::vector<Tensor>& inputs) { return std::vector{on(inputs)}; });
    }
    std::vector<Tensor> inputs = call.inputs;
    for (const int i : {0, 1}) inputs[i] = batched(call, i);
    Shape moving_axes = moving_axes_;
    for (std::int64_t& axis : moving_axes) ++axis;
    return {UpdateSlice(for_each_example(window_, call.size, call.example_inputs[0].size()), moving_axes).on(inputs)};
  }

  Tensor on(std::vector<Tensor> inputs) const {
    inputs[0] = whole(inputs[0]);
    return apply(std::make_shared<UpdateSlice>(*this), inputs, {{inputs[0].dtype(), inputs[0].shape()}}).front();
  }

 private:
  Layout window_;
  Shape moving_axes_;
};

/// `indices` broadcast to `shape`, which is the result's.
Tensor look_up(bool by_element, const Tensor& x, int axis, const Shape& shape, const Tensor& indices, IndexMode mode) {
  auto primitive = std::make_shared<Lookup>(by_element, axis, mode);
  const std::string name = primitive->name();
  require(is_integer(indices.dtype()), name, ": the indices must be integers, not ", indices.dtype());
  const std::optional<Device> device = common_device(name, {x, indices});
  if (x.size() == 0) {
    if (mode == IndexMode::raise && element_count(shape) > 0) {
      fail(ErrorCode::out_of_range, name, ": every index is out of range for an axis of length 0");
    }
    return constant(0, x.dtype(), shape, device);
  }
  return apply(std::move(primitive), {x, broadcast(name, indices, shape)}, {{x.dtype(), shape}}).front();
}

}  // namespace

Tensor tensor::overwrite(const Tensor& target, const Tensor& update, const Layout& selection) {
  return UpdateSlice(selection, {}).on({target, update});
}

Tensor take(const Tensor& x, const Tensor& indices, const TakeOptions& options) {
  const Tensor source = options.axis ? x : reshape(x, {x.size()});
  const int axis = resolve_axis("take", options.axis.value_or(0), source.ndim());
  Shape shape = source.shape();
  shape.insert(shape.erase(shape.begin() + axis), indices.shape().begin(), indices.shape().end());
  require_shape("take", shape);
  Shape aligned = indices.shape();
  aligned.resize(shape.size() - axis, 1);
  return look_up(false, source, axis, shape, reshape(indices, aligned), options.mode);
}

Tensor take_along_axis(const Tensor& x, const Tensor& indices, const TakeAlongAxisOptions& options) {
  const char* const name = "take_along_axis";
  const int axis = resolve_axis(name, options.axis, x.ndim());
  require(indices.ndim() == x.ndim(), name, ": shapes ", x.shape(), " and ", indices.shape(), " differ in rank");
  Shape table = x.shape();
  table[axis] = 1;
  const Shape shape = table = tensor::broadcast_shapes(name, table, indices.shape());
  table[axis] = x.shape(axis);
  return look_up(true, broadcast(name, x, table), axis, shape, indices, options.mode);
}

Tensor update_slice(const Tensor& target, const Tensor& update, const std::vector<TensorLike>& offsets) {
  require(update.ndim() == target.ndim() && std::ssize(offsets) == target.ndim(), "update_slice: a target of shape ",
          target.shape(), " cannot take an update of shape ", update.shape(), " at ", offsets.size(), " offsets");
  common_device("update_slice", {target, update});
  const Strides strides = row_major_strides(target.shape());
  std::vector<Tensor> inputs{target, astype(update, target.dtype())};
  std::int64_t fixed_offset = 0;
  Shape moving_axes;
  for (int axis = 0; axis < target.ndim(); ++axis) {
    const std::int64_t bound = target.shape(axis) - update.shape(axis);
    require(bound >= 0, "update_slice: an update of shape ", update.shape(), " does not fit in ", target.shape());
    const Tensor* moving = offsets[axis].tensor();
    const Dtype dtype = moving != nullptr ? moving->dtype() : offsets[axis].scalar()->dtype();
    require(is_integer(dtype), "update_slice: the offset on axis ", axis, " must be an integer, not ", dtype);
    if (moving != nullptr) {
      require(moving->size() == 1, "update_slice: the offset on axis ", axis, " has shape ", moving->shape());
      inputs.push_back(reshape(*moving, {}));
      moving_axes.push_back(axis);
      continue;
    }
    const auto offset = offsets[axis].scalar()->to<std::int64_t>();
    if (offset < 0 || offset > bound) {
      fail(ErrorCode::out_of_range, "update_slice: offset ", offset, " on axis ", axis, " is not between 0 and ",
           bound);
    }
    fixed_offset += offset * strides[axis];
  }
  if (update.size() == 0) return target;
  return UpdateSlice(Layout::of(update.shape(), strides, fixed_offset), moving_axes).on(inputs);
}

}  // namespace tegula
