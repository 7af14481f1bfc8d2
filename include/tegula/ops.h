// The operators. Names and meanings follow the Array API standard, then NumPy, then PyTorch. The tensors given to one
// operator must be on one device.
#pragma once

#include "tegula/ops/convolution.h"
#include "tegula/ops/creation.h"
#include "tegula/ops/cumulative.h"
#include "tegula/ops/einsum.h"
#include "tegula/ops/elementwise.h"
#include "tegula/ops/grouped_matmul.h"
#include "tegula/ops/indexing.h"
#include "tegula/ops/layers.h"
#include "tegula/ops/loss.h"
#include "tegula/ops/manipulation.h"
#include "tegula/ops/maths.h"
#include "tegula/ops/matmul.h"
#include "tegula/ops/nn.h"
#include "tegula/ops/patterns.h"
#include "tegula/ops/reduction.h"
#include "tegula/ops/scatter.h"
#include "tegula/ops/sorting.h"
