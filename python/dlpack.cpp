// DLPack's capsules, both ways.
#include "dlpack.h"

#include <nanobind/stl/pair.h>

#include "device/device.h"
#include "tegula/dlpack.h"
#include "tegula/ops/creation.h"
#include "tensor/borrow.h"

namespace tegula::python {
namespace {

using Pair = std::pair<int, int>;

template <class Managed>
constexpr const char* used_name =
    std::is_same_v<Managed, DLManagedTensor> ? "used_dltensor" : "used_dltensor_versioned";
template <class Managed>
constexpr const char* fresh_name = used_name<Managed> + std::string_view("used_").size();

template <class Managed>
nb::object wrap(Managed* (*share)(const Tensor&, const DlpackOptions&), const Tensor& x, const DlpackOptions& options) {
  Managed* managed = [&] {
    const GilRelease released;
    return share(x, options);
  }();
  PyObject* capsule = PyCapsule_New(managed, fresh_name<Managed>, [](PyObject* self) {
    // A consumer renames the capsule when it takes over.
    if (PyCapsule_IsValid(self, fresh_name<Managed>) == 0) return;
    auto* unused = static_cast<Managed*>(PyCapsule_GetPointer(self, fresh_name<Managed>));
    unused->deleter(unused);
  });
  if (capsule != nullptr) return nb::steal(capsule);
  managed->deleter(managed);
  throw nb::python_error();
}

/// Null unless `capsule` is unused, and of that kind.
template <class Managed>
Managed* contents(nb::handle capsule) {
  if (PyCapsule_IsValid(capsule.ptr(), fresh_name<Managed>) == 0) return nullptr;
  return static_cast<Managed*>(PyCapsule_GetPointer(capsule.ptr(), fresh_name<Managed>));
}

template <class Visitor>
auto visit_contents(nb::handle capsule, const Visitor& visit) {
  if (auto* managed = contents<DLManagedTensor>(capsule)) return visit(managed);
  if (auto* managed = contents<DLManagedTensorVersioned>(capsule)) return visit(managed);
  fail(ErrorCode::invalid_argument, "from_dlpack: __dlpack__ gave no unused capsule");
}

Tensor from_capsule(nb::handle capsule) {
  return visit_contents(capsule, [&]<class Managed>(Managed* managed) {
    PyCapsule_SetName(capsule.ptr(), used_name<Managed>);
    const GilRelease released;
    return from_dlpack(managed);
  });
}

bool lies_on(DLDevice place, const Device& device) {
  if (place.device_type == kDLCUDA) return device.name() == str("cuda:", place.device_id);
  return device.name() == from_dlpack_device({place.device_type, place.device_id}).name();
}

nb::any to_capsule(Tensor x, std::optional<std::intptr_t> stream, std::optional<Pair> max_version,
                   std::optional<Pair> dl_device, std::optional<bool> copy) {
  if (dl_device) {
    const GilRelease released;
    const Device wanted = from_dlpack_device({dl_device->first, dl_device->second});
    if (wanted.name() != x.device().name()) {
      if (copy == false) throw nb::buffer_error("a tensor reaches another device only by a copy");
      x = x.to_device(wanted);
    }
  }
  const DlpackOptions options{stream, copy.value_or(false)};
  const bool versioned = max_version && max_version->first >= DLPACK_MAJOR_VERSION;
  return nb::borrow<nb::any>(versioned ? wrap(to_dlpack, x, options) : wrap(to_dlpack_unversioned, x, options));
}

}  // namespace

DLDevice place_of(nb::handle capsule) {
  return visit_contents(capsule, [](const auto* managed) { return managed->dl_tensor.device; });
}

bool is_writable(nb::handle capsule) {
  const auto* managed = contents<DLManagedTensorVersioned>(capsule);
  return managed == nullptr || (managed->flags & (DLPACK_FLAG_BITMASK_READ_ONLY | DLPACK_FLAG_BITMASK_IS_COPIED)) == 0;
}

std::optional<Tensor> borrow(nb::handle capsule, const Device& device, bool keeps_alive) {
  const DLTensor* source = visit_contents(capsule, [](auto* managed) { return &managed->dl_tensor; });
  if (!lies_on(source->device, device)) return std::nullopt;
  // Taking the capsule over also checks its version.
  const bool takes_over = keeps_alive || contents<DLManagedTensor>(capsule) == nullptr;
  if (!takes_over) return tensor::borrow(*source, nullptr, device);
  Tensor owner = from_capsule(capsule);
  const GilRelease released;
  if (owner.device() == device) return owner;
  return owner.size() == 0 ? zeros(owner.shape(), {owner.dtype(), device})
                           : tensor::borrow(*source, owner.node(), device);
}

void bind_dlpack(nb::module_& module, nb::class_<Tensor>& tensor) {
  tensor
      .def("__dlpack__", to_capsule, nb::kw_only(), "stream"_a = nb::none(), "max_version"_a = nb::none(),
           "dl_device"_a = nb::none(), "copy"_a = nb::none())
      .def("__dlpack_device__", [](const Tensor& x) {
        const DlpackDevice device = to_dlpack_device(x.device());
        return Pair(device.type, device.id);
      });

  module.def("_from_capsule", from_capsule, "capsule"_a);
  module.def("_borrow", borrow, "capsule"_a, "device"_a, "keeps_alive"_a);
  module.def(
      "_dlpack_device", [](int type, int id) { return from_dlpack_device({type, id}); }, "type"_a, "id"_a,
      WithoutGil());
  module.def("_dlpack_stream", dlpack_stream, "device"_a);
  module.def(
      "_precede", [](const Device& device, std::intptr_t stream) { device.backend()->precede(stream); }, "device"_a,
      "stream"_a, WithoutGil());
}

}  // namespace tegula::python
