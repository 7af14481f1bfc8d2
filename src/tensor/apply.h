// What the public operators are made with.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/text.h"
#include "graph/node.h"
#include "graph/primitive.h"
#include "tegula/tensor.h"

namespace tegula::tensor {

using graph::Layout;

/// The results of `primitive`, on the device of its inputs. If none has one, they are on `device`.
std::vector<Tensor> apply(std::shared_ptr<const graph::Primitive> primitive, const std::vector<Tensor>& inputs,
                          const std::vector<graph::Type>& types, const std::optional<Device>& device = {});

/// The one device of `tensors`, or nothing if all are made of plain numbers.
std::optional<Device> common_device(std::string_view name, const std::vector<Tensor>& tensors);

Tensor make_tensor(std::shared_ptr<graph::Value> value, Layout layout, bool weak = false);
/// A tensor whose elements are already in `storage`.
Tensor from_storage(std::shared_ptr<graph::Storage> storage, Dtype dtype, Layout layout, const Device& device,
                    bool borrowed = false);
/// `x` itself, or if it is made of plain numbers, a copy on `device`.
Tensor place(const Tensor& x, const std::optional<Device>& device = {});
/// `x` with its elements in memory, and the work for them enqueued.
Tensor evaluated(const Tensor& x);

/// The row-major elements of `x` that `selection` picks. It copies `x` only if strides cannot express that.
Tensor view(const Tensor& x, const Layout& selection);
/// `x` broadcast to `shape`, in an error of which `name` takes the blame.
Tensor broadcast(std::string_view name, const Tensor& x, const Shape& shape);
Shape broadcast_shapes(std::string_view name, const Shape& a, const Shape& b);
/// `x` in new row-major memory.
Tensor copy(const Tensor& x, const std::optional<Device>& device = {});
/// `x` as the whole of its value, in order, as it must be to be written over.
Tensor whole(const Tensor& x);

/// `rule` on `inputs`, which are broadcast against each other.
Tensor elementwise(std::string name, const std::vector<Tensor>& inputs, Dtype dtype, graph::ElementwiseRule rule);
/// One number everywhere.
Tensor constant(Scalar value, Dtype dtype, const Shape& shape = {}, const std::optional<Device>& device = {});
/// The row-major position of each element, as int32 where that holds them.
Tensor positions(const Shape& shape, const std::optional<Device>& device = {});

/// `axis` counted from the start.
int resolve_axis(std::string_view name, int axis, int rank);
/// Refuses too many axes, negative extents, and more bytes than can be counted.
void require_shape(std::string_view name, const Shape& shape);

}  // namespace tegula::tensor
