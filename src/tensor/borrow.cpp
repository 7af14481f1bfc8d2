#include "tensor/borrow.h"

#include "device/device.h"

namespace tegula::tensor {
namespace {

const std::byte* address_of(const Tensor& x, std::int64_t element) {
  const graph::Storage& storage = *x.node()->value->storage;
  return static_cast<const std::byte*>(storage.buffer->address()) + storage.offset + element * itemsize(x.dtype());
}

}  // namespace

Tensor borrow(const Foreign& memory, const Device& device) {
  const int size = itemsize(memory.dtype);
  auto* origin = static_cast<std::byte*>(const_cast<void*>(memory.origin));
  std::byte* start = origin + memory.layout.begin() * size;
  start -= reinterpret_cast<std::uintptr_t>(start) % 16;
  Layout layout = memory.layout;
  layout.offset = (origin - start) / size;
  const graph::Storage storage{.buffer = device.backend()->borrow(start, std::const_pointer_cast<void>(memory.owner)),
                               .owned = false};
  return from_storage(std::make_shared<graph::Storage>(storage), memory.dtype, layout, device, memory.may_change);
}

void finish_checks(const graph::Storage& storage, const Device& device) {
  if (storage.status.passed()) return;
  device.failures().settle();
  storage.status.throw_if_failed();
}

Overlap overlap(const Tensor& a, const Tensor& b) {
  if (a.size() == 0 || b.size() == 0) return Overlap::none;
  const Layout& first = a.node()->layout;
  const Layout& second = b.node()->layout;
  const std::less<> before;
  if (!before(address_of(a, first.begin()), address_of(b, second.end())) ||
      !before(address_of(b, second.begin()), address_of(a, first.end()))) {
    return Overlap::none;
  }
  const bool same = address_of(a, first.offset) == address_of(b, second.offset) && a.dtype() == b.dtype() &&
                    first.shape == second.shape && first.strides == second.strides;
  return same ? Overlap::same : Overlap::some;
}

}  // namespace tegula::tensor
