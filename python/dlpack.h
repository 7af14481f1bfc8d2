// Borrowing the array in a DLPack capsule.
#pragma once

#include <dlpack/dlpack.h>

#include "binding.h"

namespace tegula::python {

/// These take a capsule that is unused.
DLDevice place_of(nb::handle capsule);
bool is_writable(nb::handle capsule);

/// The array on `device`, which may have any options, or nothing if it lies elsewhere. Unless the tensor keeps it
/// alive, the caller does so until the work on it is done.
std::optional<Tensor> borrow(nb::handle capsule, const Device& device, bool keeps_alive);

}  // namespace tegula::python
