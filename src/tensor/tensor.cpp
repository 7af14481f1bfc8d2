#include "tegula/tensor.h"

#include <algorithm>
#include <cstring>

#include "core/bits.h"
#include "core/extent.h"
#include "core/interrupt.h"
#include "device/device.h"
#include "device/memory_pool.h"
#include "graph/rules.h"
#include "runtime/evaluate.h"
#include "runtime/explain.h"
#include "tegula/ops.h"
#include "tensor/apply.h"
#include "tensor/borrow.h"
#include "tensor/tracing.h"
#include "tensor/transforms/tape.h"

namespace tegula {

using namespace tensor;

namespace {

void convert_on_host(std::span<const std::byte> source, Dtype from, std::span<std::byte> destination, Dtype to) {
  const std::size_t from_size = itemsize(from);
  const std::size_t to_size = itemsize(to);
  for (std::size_t i = 0; i < source.size() / from_size; ++i) {
    std::uint64_t bits = 0;
    std::memcpy(&bits, &source[i * from_size], from_size);
    bits = to_bits(from_bits(bits, from), to);
    std::memcpy(&destination[i * to_size], &bits, to_size);
  }
}

void require_bytes(std::span<const std::byte> bytes, Dtype dtype, const Shape& shape) {
  require_shape("from_bytes", shape);
  const std::int64_t wanted = element_count(shape) * itemsize(dtype);
  require(std::ssize(bytes) == wanted, "from_bytes: ", dtype, shape, " takes ", wanted, " bytes, not ", bytes.size());
}

/// NumPy takes any byte but 0 for true, and Pillow's masks hold 255. C++ and PyTorch count on 1.
bool has_loose_bools(std::span<const std::byte> bytes, Dtype dtype) {
  return dtype == bool_ && std::ranges::any_of(bytes, [](std::byte byte) { return byte > std::byte{1}; });
}

void tighten_bools(std::span<std::byte> bytes) {
  for (std::byte& byte : bytes) byte = std::min(byte, std::byte{1});
}

/// `x` in the dtype that `options` ask for, without keeping both in memory.
Tensor converted(const Tensor& x, const TensorOptions& options) {
  return evaluated(astype(x, options.dtype.value_or(x.dtype())));
}

class Transfer : public Mark {
 public:
  std::string name() const override { return "to_device"; }
  std::vector<Tensor> vjp(const graph::Backward& call) const override {
    return {call.cotangents[0].to_device(call.inputs[0].device())};
  }
};

/// The values of some tensors that are on one device.
struct Batch {
  Device device;
  std::vector<std::shared_ptr<graph::Value>> values;
};

std::vector<Batch> by_device(const std::vector<Tensor>& tensors) {
  std::vector<Batch> batches;
  for (const Tensor& tensor : tensors) {
    const std::shared_ptr<graph::Value>& value = tensor.node()->value;
    if (value->symbolic && ExportScope::is_active()) {
      fail(ErrorCode::unsupported, "an export cannot have a size or a branch that depends on the values of its inputs");
    }
    require(
        !value->symbolic,
        "a tensor that depends on the arguments of a jit function has no values to read, nor has one that vmap maps "
        "or a loop carries; to branch on it use cond or where, and to loop on it while_loop");
    if (!value->device) continue;
    const auto found = std::ranges::find(batches, *value->device, &Batch::device);
    (found == batches.end() ? batches.emplace_back(Batch{*value->device}) : *found).values.push_back(value);
  }
  return batches;
}

}  // namespace

const std::shared_ptr<graph::Node>& Tensor::node() const {
  if (!node_) fail(ErrorCode::invalid_argument, "this tensor holds nothing: it was donated, moved from, or never set");
  return node_;
}

const Shape& Tensor::shape() const { return node()->layout.shape; }
std::int64_t Tensor::shape(int axis) const { return shape()[resolve_axis("shape", axis, ndim())]; }
int Tensor::ndim() const { return static_cast<int>(shape().size()); }
std::int64_t Tensor::size() const { return element_count(shape()); }
std::int64_t Tensor::nbytes() const { return size() * itemsize(dtype()); }
Dtype Tensor::dtype() const { return node()->value->type.dtype; }

Device Tensor::device() const {
  const std::optional<Device>& own = node()->value->device;
  return own ? *own : tegula::device();
}

Tensor Tensor::to_device(const Device& device) const {
  Tensor placed = place(*this, device);
  if (placed.device() == device) return placed;
  const auto bytes = std::make_shared<std::vector<std::byte>>(nbytes());
  unfollowed(*this).copy_to(*bytes);
  Tensor moved = from_bytes(*bytes, bytes, dtype(), shape(), {.device = device});
  Tape::record(std::make_shared<Transfer>(), {*this}, {moved});
  return moved;
}

void Tensor::copy_to(std::span<std::byte> bytes) const {
  require(std::ssize(bytes) == nbytes(), "copy_to: ", dtype(), shape(), " takes ", nbytes(), " bytes, not ",
          bytes.size());
  require_no_derivative("reading the values of a tensor", *this);
  const Tensor ready = evaluated(contiguous(*this));
  const graph::Node& node = *ready.node();
  runtime::download(*node.value->storage, node.layout.offset * itemsize(dtype()), bytes, ready.device());
  if (dtype() == bool_) tighten_bools(bytes);
}

void Tensor::convert_to(Dtype dtype, std::span<std::byte> bytes) const {
  if (dtype == this->dtype()) return copy_to(bytes);
  std::vector<std::byte> own(nbytes());
  copy_to(own);
  convert_on_host(own, this->dtype(), bytes, dtype);
}

void Tensor::require_one_element() const {
  require(size() == 1, "item: the tensor has shape ", shape(), ", not one element");
}

Tensor from_bytes(std::span<const std::byte> bytes, Dtype dtype, const Shape& shape, const TensorOptions& options) {
  require_bytes(bytes, dtype, shape);
  const Device device = options.device ? *options.device : tegula::device();
  const Dtype wanted = options.dtype.value_or(dtype);
  check_interrupt();
  // Small arrays, such as lists of ids, are not worth a kernel. Doubles may have none.
  constexpr std::size_t few_bytes = 1 << 16;
  std::vector<std::byte> on_host;
  if (has_loose_bools(bytes, dtype)) {
    on_host.assign(bytes.begin(), bytes.end());
    tighten_bools(on_host);
    bytes = on_host;
  } else if (wanted != dtype && (bytes.size() <= few_bytes || dtype == float64)) {
    on_host.resize(element_count(shape) * itemsize(wanted));
    convert_on_host(bytes, dtype, on_host, wanted);
    bytes = on_host;
    dtype = wanted;
  }
  auto storage = std::make_shared<graph::Storage>(graph::Storage{device.pool().allocate(std::ssize(bytes))});
  if (!bytes.empty()) device.backend()->upload(*storage->buffer, 0, bytes);
  return converted(from_storage(std::move(storage), dtype, Layout::row_major(shape), device), options);
}

Tensor from_bytes(std::span<const std::byte> bytes, std::shared_ptr<const void> owner, Dtype dtype, const Shape& shape,
                  const TensorOptions& options) {
  require_bytes(bytes, dtype, shape);
  const Device device = options.device ? *options.device : tegula::device();
  if (device.name() != "cpu" || bytes.empty() || !is_aligned(bytes.data(), dtype) || has_loose_bools(bytes, dtype)) {
    return from_bytes(bytes, dtype, shape, options);
  }
  const Foreign memory{bytes.data(), std::move(owner), dtype, Layout::row_major(shape)};
  return converted(borrow(memory, device), options);
}

void eval(const std::vector<Tensor>& tensors) {
  for (const Batch& batch : by_device(tensors)) runtime::evaluate(batch.values, batch.device);
}

Explanation explain(const std::vector<Tensor>& tensors, const ExplainOptions& options) {
  common_device("explain", tensors);
  const std::vector<Batch> batches = by_device(tensors);
  if (batches.empty()) return {};
  const auto& [device, values] = batches.front();
  return runtime::explain(runtime::pending_graph(values, device), device, options);
}

}  // namespace tegula
