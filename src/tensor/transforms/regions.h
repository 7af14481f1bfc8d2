// Branches and loops as operations, with the rules of the transforms.
#pragma once

#include "graph/region.h"
#include "tensor/transforms/body.h"

namespace tegula::tensor {

/// The results of a region, which has one of `operands` for each parameter of `body`. A branch's first is its
/// predicate, and its body gives the results of one arm and then those of the other. A loop's gives the carries, and
/// then whether the step is to be taken.
Tensors apply_region(const graph::Control& control, Body body, const Tensors& operands);

}  // namespace tegula::tensor
