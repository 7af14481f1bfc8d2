#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/file_bytes.h"
#include "tegula/tensor.h"

namespace tegula::onnx {

/// What flows along an edge of a model: a tensor on the device, or a few elements that are known on the host, as shapes
/// and small constants are.
class Value {
 public:
  /// Two numbers for each axis, and to spare.
  static constexpr std::int64_t max_known_size = 32;

  /// An optional input that was left out.
  Value() = default;
  Value(Tensor tensor) : tensor_(std::move(tensor)) {}
  /// Known if it is small, and otherwise copied to `device`.
  static Value from_bytes(std::span<const std::byte> bytes, Dtype dtype, const Shape& shape, const Device& device);
  /// The same, but the CPU uses the bytes where they lie once they are in memory.
  static Value from_file(const FileBytes& bytes, Dtype dtype, const Shape& shape, const Device& device);
  static Value known(const std::vector<std::int64_t>& integers, const Shape& shape);

  bool has_value() const { return is_known() || tensor_.has_value(); }
  bool is_known() const { return known_ != nullptr; }
  Dtype dtype() const { return is_known() ? known_->dtype : tensor_.dtype(); }
  const Shape& shape() const { return is_known() ? known_->shape : tensor_.shape(); }
  std::int64_t size() const;

  /// One known element becomes a parameter of the kernels that use it.
  Tensor on(const Device& device) const;
  /// The same elements, known. It waits for the device if they were not.
  Value read() const;

  // Of a known value.
  std::vector<Scalar> elements() const;
  /// Equal for equal values, and no prefix of another.
  std::string key() const;

 private:
  struct Known {
    Dtype dtype;
    Shape shape;
    std::vector<std::byte> bytes;
  };
  explicit Value(Known known) : known_(std::make_shared<const Known>(std::move(known))) {}

  Tensor tensor_;
  std::shared_ptr<const Known> known_;
};

using Values = std::vector<Value>;

}  // namespace tegula::onnx
