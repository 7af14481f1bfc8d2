#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "tegula/device.h"
#include "tegula/dtype.h"
#include "tegula/scalar.h"
#include "tegula/shape.h"

namespace tegula {

namespace graph {
class Node;
}

/// A C++ type that holds the elements of some dtype.
template <class T>
concept Element = std::is_arithmetic_v<T> && sizeof(T) <= 8;

template <Element T>
constexpr Dtype dtype_of() {
  if (std::is_same_v<T, bool>) return bool_;
  if (std::is_floating_point_v<T>) return sizeof(T) == 4 ? float32 : float64;
  if (std::is_signed_v<T>) return sizeof(T) == 1 ? int8 : sizeof(T) == 2 ? int16 : sizeof(T) == 4 ? int32 : int64;
  return sizeof(T) == 1 ? uint8 : sizeof(T) == 2 ? uint16 : sizeof(T) == 4 ? uint32 : uint64;
}

/// An immutable array on a device, computed when it is read. Copies are cheap, and threads may share them.
class Tensor {
 public:
  /// Holds nothing, like a tensor that was moved from or donated. Any use but `has_value` and assignment is an error.
  Tensor() = default;
  bool has_value() const { return node_ != nullptr; }

  const Shape& shape() const;
  /// A negative axis counts from the end, here and in every operator.
  std::int64_t shape(int axis) const;
  int ndim() const;
  /// The number of elements.
  std::int64_t size() const;
  std::int64_t nbytes() const;
  Dtype dtype() const;
  Device device() const;

  /// The same values on `device`. If that is another one, this waits for them and copies them through the host.
  Tensor to_device(const Device& device) const;

  /// Waits for the elements and copies them, in row-major order, to exactly `nbytes()` of host memory.
  void copy_to(std::span<std::byte> bytes) const;

  /// The elements in row-major order, converted as by `astype`.
  template <Element T>
  std::vector<T> to_vector() const {
    std::vector<std::conditional_t<std::is_same_v<T, bool>, std::uint8_t, T>> values(size());
    convert_to(dtype_of<T>(), std::as_writable_bytes(std::span(values)));
    if constexpr (std::is_same_v<T, bool>) {
      return {values.begin(), values.end()};
    } else {
      return values;
    }
  }

  /// The one element of a tensor of size 1, converted as by `astype`.
  template <Element T>
  T item() const {
    require_one_element();
    return to_vector<T>().front();
  }

  /// Not part of the stable interface.
  explicit Tensor(std::shared_ptr<graph::Node> node) : node_(std::move(node)) {}
  const std::shared_ptr<graph::Node>& node() const;

 private:
  void convert_to(Dtype dtype, std::span<std::byte> bytes) const;
  void require_one_element() const;

  std::shared_ptr<graph::Node> node_;
};

/// A tensor or a plain number. A number is weak: it takes the dtype of the tensor that it meets, unless it is of a
/// higher kind. Then, and among numbers alone, an integer is int64 and a real number is float32.
class TensorLike {
 public:
  TensorLike(Tensor tensor) : value_(std::move(tensor)) {}
  TensorLike(Scalar number) : value_(number) {}
  template <Element Number>
  TensorLike(Number number) : value_(Scalar(number)) {}

  /// Null if it is the other.
  const Tensor* tensor() const { return std::get_if<Tensor>(&value_); }
  const Scalar* scalar() const { return std::get_if<Scalar>(&value_); }

 private:
  std::variant<Tensor, Scalar> value_;
};

/// How to make a tensor. Each function says which dtype it takes by default.
struct TensorOptions {
  std::optional<Dtype> dtype;
  std::optional<Device> device;  ///< "auto" by default.
};

/// Copies row-major elements of `dtype` from the host. The options may ask for a conversion.
Tensor from_bytes(std::span<const std::byte> bytes, Dtype dtype, const Shape& shape, const TensorOptions& options = {});

/// The same, but the CPU uses the bytes where they lie if they are aligned to their elements. `owner` keeps them alive,
/// and nobody may change them.
Tensor from_bytes(std::span<const std::byte> bytes, std::shared_ptr<const void> owner, Dtype dtype, const Shape& shape,
                  const TensorOptions& options = {});

/// Copies row-major `values` from the host, by default in their own dtype.
template <Element T>
Tensor asarray(const std::vector<T>& values, const Shape& shape, const TensorOptions& options = {}) {
  if constexpr (std::is_same_v<T, bool>) {
    const std::vector<std::uint8_t> bytes(values.begin(), values.end());
    return from_bytes(std::as_bytes(std::span(bytes)), bool_, shape, options);
  } else {
    return from_bytes(std::as_bytes(std::span(values)), dtype_of<T>(), shape, options);
  }
}

/// Starts computing `tensors`, as one program for each device, and does not wait for it.
void eval(const std::vector<Tensor>& tensors);

}  // namespace tegula
