#include "onnx/value.h"

#include <cstring>

#include "core/bits.h"
#include "core/extent.h"
#include "core/text.h"
#include "tegula/ops/creation.h"

namespace tegula::onnx {

Value Value::from_bytes(std::span<const std::byte> bytes, Dtype dtype, const Shape& shape, const Device& device) {
  if (element_count(shape) > max_known_size) return tegula::from_bytes(bytes, dtype, shape, {.device = device});
  return Value(Known{dtype, shape, {bytes.begin(), bytes.end()}});
}

Value Value::from_file(const FileBytes& bytes, Dtype dtype, const Shape& shape, const Device& device) {
  const FileBytes held = bytes.in_memory();
  if (element_count(shape) <= max_known_size) return from_bytes(held.span(), dtype, shape, device);
  return tegula::from_bytes(held.span(), held.owner(), dtype, shape, {.device = device});
}

Value Value::known(const std::vector<std::int64_t>& integers, const Shape& shape) {
  const std::span bytes = std::as_bytes(std::span(integers));
  return Value(Known{int64, shape, {bytes.begin(), bytes.end()}});
}

std::int64_t Value::size() const { return element_count(shape()); }

Tensor Value::on(const Device& device) const {
  if (!is_known()) return tensor_;
  if (size() == 1) return full(shape(), elements().front(), {dtype(), device});
  return tegula::from_bytes(known_->bytes, dtype(), shape(), {.device = device});
}

Value Value::read() const {
  if (is_known()) return *this;
  std::vector<std::byte> bytes(tensor_.nbytes());
  tensor_.copy_to(bytes);
  return Value(Known{dtype(), shape(), std::move(bytes)});
}

std::vector<Scalar> Value::elements() const {
  const std::size_t width = itemsize(dtype());
  std::vector<Scalar> elements;
  for (std::size_t at = 0; at < known_->bytes.size(); at += width) {
    std::uint64_t bits = 0;
    std::memcpy(&bits, &known_->bytes[at], width);
    elements.push_back(from_bits(bits, dtype()));
  }
  return elements;
}

std::string Value::key() const {
  return str(dtype(), shape(),
             std::string_view(reinterpret_cast<const char*>(known_->bytes.data()), known_->bytes.size()));
}

}  // namespace tegula::onnx
