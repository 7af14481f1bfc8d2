#pragma once

#include "binding.h"

namespace tegula::python {

/// `x[key]`, as in NumPy, for integers, slices, `None`, `...` and arrays of integers.
Tensor subscript(Tensor x, nb::handle key);

}  // namespace tegula::python
