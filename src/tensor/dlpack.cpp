#include "tegula/dlpack.h"

#include <dlpack/dlpack.h>

#include <algorithm>

#include "core/extent.h"
#include "device/device.h"
#include "runtime/evaluate.h"
#include "tegula/ops/creation.h"
#include "tensor/borrow.h"
#include "tensor/transforms/tape.h"

namespace tegula {

using namespace tensor;

namespace {

DLDataType to_dlpack_dtype(Dtype dtype) {
  DLDataTypeCode code = is_floating(dtype) ? kDLFloat : is_signed_integer(dtype) ? kDLInt : kDLUInt;
  if (dtype == bool_) code = kDLBool;
  if (dtype == bfloat16) code = kDLBfloat;
  if (dtype == float8_e4m3fn) code = kDLFloat8_e4m3fn;
  if (dtype == float8_e5m2) code = kDLFloat8_e5m2;
  return {static_cast<std::uint8_t>(code), static_cast<std::uint8_t>(8 * itemsize(dtype)), 1};
}

Dtype from_dlpack_dtype(DLDataType type) {
  for (int number = 0; number <= static_cast<int>(float64); ++number) {
    const DLDataType candidate = to_dlpack_dtype(static_cast<Dtype>(number));
    if (candidate.code == type.code && candidate.bits == type.bits && type.lanes == 1)
      return static_cast<Dtype>(number);
  }
  fail(ErrorCode::unsupported, "from_dlpack: no dtype has type code ", type.code, ", ", type.bits, " bits and ",
       type.lanes, " lanes");
}

template <class Managed>
std::shared_ptr<const void> take_over(Managed* managed) {
  require(managed != nullptr, "from_dlpack: the tensor is null");
  return std::shared_ptr<Managed>(managed, [](Managed* owned) {
    if (owned->deleter != nullptr) owned->deleter(owned);
  });
}

Tensor import_tensor(const DLTensor& source, std::shared_ptr<const void> owner) {
  return borrow(source, std::move(owner), from_dlpack_device({source.device.device_type, source.device.device_id}));
}

/// Whether a write to its memory would reach more than its own views: an equal result, a program or a pullback.
bool has_hidden_users(const graph::Value& value) {
  return !value.is_shared() && (value.storage.use_count() > 1 || std::atomic_ref(value.savers) > 0);
}

/// What a consumer holds.
template <class Managed>
struct Export {
  explicit Export(std::shared_ptr<graph::Value> lent) : value(std::move(lent)) { ++std::atomic_ref(value->sharers); }
  Export(const Export&) = delete;
  Export& operator=(const Export&) = delete;
  ~Export() { --std::atomic_ref(value->sharers); }

  Managed managed{};
  std::shared_ptr<graph::Value> value;
  Shape shape;
  Strides strides;
};

template <class Managed>
Managed* export_tensor(const Tensor& x, const DlpackOptions& options) {
  require_no_derivative("sharing the memory of a tensor", x);
  const Device device = x.device();
  const DlpackDevice place = to_dlpack_device(device);
  // Few consumers take negative strides.
  const bool reversed = std::ranges::any_of(x.node()->layout.strides, [](std::int64_t stride) { return stride < 0; });
  Tensor ready = evaluated(options.copy || reversed ? copy(x, device) : x);
  if (has_hidden_users(*ready.node()->value)) ready = evaluated(copy(ready, device));
  const Layout& layout = ready.node()->layout;
  const std::shared_ptr<graph::Value>& value = ready.node()->value;
  const std::shared_ptr<graph::Storage>& storage = value->storage;
  // Few consumers heed that the memory is read-only, and what has been asked of it must see the values of that time.
  auto owner = std::make_unique<Export<Managed>>(value);
  runtime::evaluate_readers(*value, device);

  // Nobody could report a failed check once the consumer has the memory.
  if (!storage->status.passed() || !options.stream) {
    device.failures().settle();
    storage->status.throw_if_failed();
  } else if (*options.stream != -1) {
    device.backend()->precede(*options.stream);
  }

  owner->shape = layout.shape;
  owner->strides = layout.is_row_major() ? row_major_strides(layout.shape) : layout.strides;
  const std::int64_t offset = storage->offset + layout.offset * itemsize(x.dtype());
  owner->managed.dl_tensor = {.data = static_cast<std::byte*>(storage->buffer->address()) + offset,
                              .device = {static_cast<DLDeviceType>(place.type), place.id},
                              .ndim = x.ndim(),
                              .dtype = to_dlpack_dtype(x.dtype()),
                              .shape = owner->shape.data(),
                              .strides = owner->strides.data()};
  owner->managed.manager_ctx = owner.get();
  owner->managed.deleter = [](Managed* managed) { delete static_cast<Export<Managed>*>(managed->manager_ctx); };
  return &owner.release()->managed;
}

}  // namespace

Tensor tensor::borrow(const DLTensor& source, std::shared_ptr<const void> owner, const Device& device) {
  const Dtype dtype = from_dlpack_dtype(source.dtype);
  require(source.ndim >= 0, "from_dlpack: the rank is ", source.ndim);
  const Shape shape(source.shape, source.shape + source.ndim);
  require_shape("from_dlpack", shape);
  if (element_count(shape) == 0) return zeros(shape, {dtype, device});

  require(source.data != nullptr, "from_dlpack: the array has no memory");
  const void* origin = static_cast<const std::byte*>(source.data) + source.byte_offset;
  require(is_aligned(origin, dtype), "from_dlpack: the memory is not aligned to its ", dtype, " elements");
  const Strides strides =
      source.strides != nullptr ? Strides(source.strides, source.strides + source.ndim) : row_major_strides(shape);
  return borrow({origin, std::move(owner), dtype, Layout::of(shape, strides), true}, device);
}

DlpackDevice to_dlpack_device(const Device& device) {
  const std::string& name = device.name();
  if (name == "cpu") return {kDLCPU, 0};
  if (name.starts_with("cuda:")) return {kDLCUDA, std::stoi(name.substr(name.find(':') + 1))};
  fail(ErrorCode::unsupported, "DLPack cannot share the memory of ", name, "; move the tensor with to_device");
}

Device from_dlpack_device(DlpackDevice device) {
  if (device.type == kDLCPU || device.type == kDLCUDAHost) return "cpu";
  if (device.type == kDLCUDA) return str("cuda:", device.id);
  fail(ErrorCode::unsupported, "from_dlpack: no back end has the memory of DLPack's device type ", device.type);
}

std::optional<std::intptr_t> dlpack_stream(const Device& device) {
  if (to_dlpack_device(device).type == kDLCPU) return {};
  return device.backend()->stream();
}

Tensor from_dlpack(DLManagedTensorVersioned* managed) {
  std::shared_ptr<const void> owner = take_over(managed);
  if (managed->version.major != DLPACK_MAJOR_VERSION) {
    fail(ErrorCode::unsupported, "from_dlpack: DLPack ", managed->version.major, " is not ", DLPACK_MAJOR_VERSION);
  }
  return import_tensor(managed->dl_tensor, std::move(owner));
}

Tensor from_dlpack(DLManagedTensor* managed) {
  std::shared_ptr<const void> owner = take_over(managed);
  return import_tensor(managed->dl_tensor, std::move(owner));
}

DLManagedTensorVersioned* to_dlpack(const Tensor& x, const DlpackOptions& options) {
  auto* managed = export_tensor<DLManagedTensorVersioned>(x, options);
  managed->version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION};
  managed->flags = options.copy ? DLPACK_FLAG_BITMASK_IS_COPIED : DLPACK_FLAG_BITMASK_READ_ONLY;
  return managed;
}

DLManagedTensor* to_dlpack_unversioned(const Tensor& x, const DlpackOptions& options) {
  return export_tensor<DLManagedTensor>(x, options);
}

}  // namespace tegula
