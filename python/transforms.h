#pragma once

#include "binding.h"

namespace tegula::python {

void bind_transforms(nb::module_& module);

}  // namespace tegula::python
