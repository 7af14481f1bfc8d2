#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "core/file_bytes.h"
#include "tegula/dtype.h"
#include "tegula/shape.h"
#include "tegula/tensor.h"
#include "tensor/ops/packed.h"

namespace tegula {

struct BlockFormat;
struct BlockScales;

/// A row-major tensor in a file. The format does not promise that `bytes` is aligned.
struct StoredTensor {
  Dtype dtype;
  Shape shape;
  FileBytes bytes;
  const BlockFormat* blocks = nullptr;  ///< If it is quantised. `dtype` is then float32, which holds its values.
  bool big_endian = false;
  std::shared_ptr<const BlockScales> scales;  ///< If they are not among its `bytes`.
};

/// Reads it, unless the file is mapped and the CPU can use it where it lies. A quantised one is unpacked when it is
/// first used.
Tensor to_tensor(const StoredTensor& stored, const std::optional<Device>& device);

/// A copy of a quantised tensor, as devices hold it.
tensor::PackedMatrix to_planes(const StoredTensor& stored, const std::optional<Device>& device);

using StoredTensors = std::map<std::string, StoredTensor>;

/// The bytes of a tensor whose shape a file gives. Nothing if no tensor can have that shape.
inline std::optional<std::int64_t> byte_count(Dtype dtype, const Shape& shape) {
  // Empty axes count as 1 here, so that the strides of an empty tensor cannot overflow either.
  std::int64_t count = 1;
  for (const std::int64_t extent : shape) {
    if (extent < 0 || __builtin_mul_overflow(count, std::max<std::int64_t>(extent, 1), &count)) return std::nullopt;
  }
  if (count > INT64_MAX / 16) return std::nullopt;
  return std::ranges::count(shape, 0) > 0 ? 0 : count * itemsize(dtype);
}

}  // namespace tegula
