#pragma once

#include "binding.h"

namespace tegula::python {

void bind_training(nb::module_& module);

}  // namespace tegula::python
