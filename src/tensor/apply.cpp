#include "tensor/apply.h"

#include <algorithm>

#include "device/device.h"
#include "runtime/evaluate.h"
#include "tensor/tracing.h"
#include "tensor/transforms/tape.h"

namespace tegula::tensor {

using graph::Value;

std::vector<Tensor> apply(std::shared_ptr<const graph::Primitive> primitive, const std::vector<Tensor>& inputs,
                          const std::vector<graph::Type>& types, const std::optional<Device>& device) {
  Value result{.device = common_device(primitive->name(), inputs), .trace = TraceScope::current()};
  if (!result.device) result.device = device;
  bool borrows = false;
  std::vector<graph::Node> nodes;
  nodes.reserve(inputs.size());
  for (const Tensor& input : inputs) {
    const Value& value = *nodes.emplace_back(*input.node()).value;
    // What `vmap` maps outside any trace may enter that of a loop's body.
    if (value.symbolic && value.trace != 0 && value.trace != result.trace) {
      fail(ErrorCode::invalid_argument, primitive->name(),
           ": a tensor has escaped from the jit function that traced it");
    }
    result.symbolic = result.symbolic || value.symbolic;
    borrows = borrows || value.is_shared();
  }

  result.producer = std::make_shared<graph::Operation>(std::move(primitive), std::move(nodes), types);
  std::vector<std::shared_ptr<Value>> values;
  std::vector<Tensor> tensors;
  for (const graph::Type& type : types) {
    result.type = type;
    result.producer->results.emplace_back(values.emplace_back(std::make_shared<Value>(result)));
    tensors.push_back(make_tensor(values.back(), Layout::row_major(type.shape)));
  }
  Tape::record(result.producer->primitive, inputs, tensors);
  if (result.symbolic || result.trace != 0 || !result.device) return tensors;
  // The other library may change its memory as soon as this call returns.
  borrows ? runtime::evaluate(values, *result.device) : runtime::defer(values, *result.device);
  return tensors;
}

std::optional<Device> common_device(std::string_view name, const std::vector<Tensor>& tensors) {
  std::optional<Device> common;
  for (const Tensor& tensor : tensors) {
    const std::optional<Device>& device = tensor.node()->value->device;
    if (!device) continue;
    if (common && common != device) {
      if (common->backend()->is_lost() || device->backend()->is_lost()) {
        fail(ErrorCode::device_lost, name, ": a tensor is on a device that was lost");
      }
      fail(ErrorCode::invalid_argument, name, ": the tensors are on different devices, ", common->name(), " and ",
           device->name(), common->name() == device->name() ? " with other options" : "", "; move one with to_device");
    }
    common = device;
  }
  return common;
}

Tensor make_tensor(std::shared_ptr<Value> value, Layout layout, bool weak) {
  return Tensor(std::make_shared<graph::Node>(graph::Node{std::move(value), std::move(layout), weak}));
}

Tensor from_storage(std::shared_ptr<graph::Storage> storage, Dtype dtype, Layout layout, const Device& device,
                    bool borrowed) {
  auto value = std::make_shared<Value>(Value{
      .type = {dtype, {layout.end()}}, .device = device, .sharers = borrowed ? 1 : 0, .storage = std::move(storage)});
  return make_tensor(std::move(value), std::move(layout));
}

Tensor place(const Tensor& x, const std::optional<Device>& device) {
  return x.node()->value->device ? x : copy(x, device ? *device : tegula::device());
}

Tensor evaluated(const Tensor& x) {
  Tensor placed = place(x);
  eval({placed});
  return placed;
}

int resolve_axis(std::string_view name, int axis, int rank) {
  require(axis >= -rank && axis < rank, name, ": axis ", axis, " is out of range for rank ", rank);
  return axis < 0 ? axis + rank : axis;
}

void require_shape(std::string_view name, const Shape& shape) {
  require(std::ssize(shape) <= max_rank, name, ": shape ", shape, " has more than ", max_rank, " axes");
  std::int64_t room = INT64_MAX / 16;
  for (const std::int64_t extent : shape) {
    require(extent >= 0, name, ": shape ", shape, " has a negative extent");
    room /= std::max<std::int64_t>(extent, 1);
  }
  require(room > 0, name, ": shape ", shape, " has too many elements");
}

}  // namespace tegula::tensor
