// Tensors over memory that is someone else's.
#pragma once

#include <dlpack/dlpack.h>

#include <cstdint>
#include <memory>

#include "tensor/apply.h"

namespace tegula::tensor {

struct Foreign {
  const void* origin = nullptr;  ///< Of the first element.
  std::shared_ptr<const void> owner;
  Dtype dtype = float32;
  Layout layout;
  /// Whether the owner may change it.
  bool may_change = false;
};

inline bool is_aligned(const void* address, Dtype dtype) {
  return reinterpret_cast<std::uintptr_t>(address) % itemsize(dtype) == 0;
}

/// `memory` is on `device`, aligned to its elements, and not empty.
Tensor borrow(const Foreign& memory, const Device& device);
/// `source` lies in the memory of `device`. Without an owner, the caller keeps that until the work on it is done.
Tensor borrow(const DLTensor& source, std::shared_ptr<const void> owner, const Device& device);

/// Waits for the checks that `storage` depends on, if there are any. Nobody could report one that fails once another
/// library reads the memory.
void finish_checks(const graph::Storage& storage, const Device& device);

enum class Overlap : std::uint8_t { none, some, same };
/// Of the memory from the first element to the last, of two tensors that have been evaluated.
Overlap overlap(const Tensor& a, const Tensor& b);

}  // namespace tegula::tensor
