// For float32 and float64. A shader's own functions are loose near their zeros and undefined for large or special
// arguments, and there are none for float64.
#pragma once

#include "codegen/lower/number.h"

namespace tegula::codegen::maths {

Number exp(Number x);
Number exp2(Number x);
Number expm1(Number x);
Number tanh(Number x);
Number erf(Number x);
Number log(Number x);
Number log2(Number x);
Number log1p(Number x);
Number power(Number x, Number y);
Number sin(Number x);
Number cos(Number x);

}  // namespace tegula::codegen::maths
