// Sharing memory with other libraries, on the CPU and on CUDA. Include <dlpack/dlpack.h> to look inside its types.
#pragma once

#include <cstdint>
#include <optional>

#include "tegula/tensor.h"

struct DLManagedTensor;
struct DLManagedTensorVersioned;

namespace tegula {

/// The fields of a `DLDevice`.
struct DlpackDevice {
  int type = 0;
  int id = 0;
};

/// Throws `unsupported` for a device whose memory cannot be shared.
DlpackDevice to_dlpack_device(const Device& device);
Device from_dlpack_device(DlpackDevice device);

/// The stream that a producer must order its work before, as `__dlpack__` takes it. The CPU has none.
std::optional<std::intptr_t> dlpack_stream(const Device& device);

/// Takes over `managed`, even if it throws, and uses its memory without a copy. Since the producer may change that
/// memory, operators on it are enqueued when they are called.
Tensor from_dlpack(DLManagedTensorVersioned* managed);
Tensor from_dlpack(DLManagedTensor* managed);

struct DlpackOptions {
  /// The consumer's stream, whose later work will wait for the tensor; -1 orders nothing. By default the host waits.
  std::optional<std::intptr_t> stream;
  /// Share a copy, which the consumer may change.
  bool copy = false;
};

/// Computes `x` and shares its memory. The consumer calls the deleter, and may write only to a copy.
DLManagedTensorVersioned* to_dlpack(const Tensor& x, const DlpackOptions& options = {});
/// The same, for consumers from before DLPack 1.0.
DLManagedTensor* to_dlpack_unversioned(const Tensor& x, const DlpackOptions& options = {});

}  // namespace tegula
