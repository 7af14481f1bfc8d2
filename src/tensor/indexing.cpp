#include "tegula/ops/indexing.h"

#include "core/extent.h"
#include "graph/scheduler.h"
#include "tegula/ops.h"
#include "tensor/apply.h"

namespace tegula {

using namespace tensor;
using kernels::Formula;

namespace {

/// Its inputs are a table and indices of the result's shape. The table has one more axis first, which they pick from.
class Lookup : public graph::Primitive {
 public:
  Lookup(std::string name, IndexMode mode) : name_(std::move(name)), mode_(mode) {}

  std::string name() const override { return name_; }
  std::string parameters() const override { return mode_ == IndexMode::raise ? "mode=raise" : "mode=drop"; }

  void schedule(const graph::Op& op, graph::Scheduler& scheduler) const override {
    const auto& [table, layout] = op.inputs[0];
    const graph::Use result = scheduler.whole(op.results.front());
    const int bindings = scheduler.bindings_left({scheduler.operand(op.inputs[0]), scheduler.operand(result)});
    graph::Fused fused = scheduler.fuse({op.inputs[1]}, {.bindings = bindings, .keep_shape = true});

    const Layout slice{result.layout.shape, {layout.strides.begin() + 1, layout.strides.end()}, layout.offset};
    const Formula::Lookup lookup{graph::to_operand({table, slice}, scheduler.type(table).dtype),
                                 {layout.shape.front(), layout.strides.front()},
                                 mode_ == IndexMode::raise ? name_ : ""};
    fused.formula.results = {fused.formula.add({lookup, fused.formula.results})};
    scheduler.add(scheduler.write(std::move(fused), result));
  }

 private:
  std::string name_;
  IndexMode mode_;
};

/// Its inputs are the target, the update, and an offset for each of the moving axes.
class UpdateSlice : public graph::Primitive {
 public:
  UpdateSlice(std::int64_t fixed_offset, Shape moving_axes)
      : fixed_offset_(fixed_offset), moving_axes_(std::move(moving_axes)) {}

  std::string name() const override { return "update_slice"; }
  std::string parameters() const override { return str("offset=", fixed_offset_, ", moving_axes=", moving_axes_); }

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
    graph::Step step =
        scheduler.write(update, {result, Layout::of(update.layout.shape, strides, fixed_offset_)}, std::move(shifts));
    step.overwrites.push_back({op.inputs[0].value, result});
    scheduler.add(std::move(step));
  }

 private:
  std::int64_t fixed_offset_;
  Shape moving_axes_;
};

/// `slice` is the first slice of `x` along `axis`, spread over the result, which `indices` broadcast to.
Tensor look_up(const char* name, const Tensor& x, int axis, Layout slice, const Tensor& indices, IndexMode mode) {
  require(is_integer(indices.dtype()), name, ": the indices must be integers, not ", indices.dtype());
  const std::optional<Device> device = common_device(name, {x, indices});
  const Shape shape = slice.shape;
  if (x.size() == 0) {
    if (mode == IndexMode::raise && element_count(shape) > 0) {
      fail(ErrorCode::out_of_range, name, ": every index is out of range for an axis of length 0");
    }
    return constant(0, x.dtype(), shape, device);
  }
  slice.shape.insert(slice.shape.begin(), x.shape(axis));
  slice.strides.insert(slice.strides.begin(), x.node()->layout.strides[axis]);
  const Tensor table = make_tensor(x.node()->value, Layout::of(slice.shape, slice.strides, slice.offset));
  return apply(std::make_shared<Lookup>(name, mode), {table, broadcast(name, indices, shape)}, {{x.dtype(), shape}})
      .front();
}

}  // namespace

Tensor take(const Tensor& x, const Tensor& indices, const TakeOptions& options) {
  const Tensor source = options.axis ? x : reshape(x, {x.size()});
  const int axis = resolve_axis("take", options.axis.value_or(0), source.ndim());
  Layout slice = source.node()->layout;
  slice.shape.insert(slice.shape.erase(slice.shape.begin() + axis), indices.shape().begin(), indices.shape().end());
  slice.strides.insert(slice.strides.erase(slice.strides.begin() + axis), indices.ndim(), 0);
  require_shape("take", slice.shape);
  Shape aligned = indices.shape();
  aligned.resize(slice.shape.size() - axis, 1);
  return look_up("take", source, axis, std::move(slice), reshape(indices, aligned), options.mode);
}

Tensor take_along_axis(const Tensor& x, const Tensor& indices, const TakeAlongAxisOptions& options) {
  const char* const name = "take_along_axis";
  const int axis = resolve_axis(name, options.axis, x.ndim());
  require(indices.ndim() == x.ndim(), name, ": shapes ", x.shape(), " and ", indices.shape(), " differ in rank");
  Layout slice = x.node()->layout;
  slice.shape[axis] = 1;
  slice.strides[axis] = 0;
  slice.shape = tensor::broadcast_shapes(name, slice.shape, indices.shape());
  return look_up(name, x, axis, std::move(slice), indices, options.mode);
}

Tensor update_slice(const Tensor& target, const Tensor& update, const std::vector<TensorLike>& offsets) {
  require(update.ndim() == target.ndim() && std::ssize(offsets) == target.ndim(), "update_slice: a target of shape ",
          target.shape(), " cannot take an update of shape ", update.shape(), " at ", offsets.size(), " offsets");
  common_device("update_slice", {target, update});
  const Strides strides = row_major_strides(target.shape());
  std::vector<Tensor> inputs{whole(target), astype(update, target.dtype())};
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
  return apply(std::make_shared<UpdateSlice>(fixed_offset, moving_axes), inputs, {{target.dtype(), target.shape()}})
      .front();
}

}  // namespace tegula
