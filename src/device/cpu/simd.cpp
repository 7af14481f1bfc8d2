// Compiles the vector loops once for each instruction set, and picks one at run time.

// These would add compile time and no speed, or have vectors that cannot be held in arrays.
#define HWY_DISABLED_TARGETS                                                                                       \
  (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_DL | HWY_AVX3_ZEN4 | HWY_AVX3_SPR | HWY_AVX10_2 | HWY_NEON_BF16 | HWY_ALL_SVE | \
   HWY_RVV)
#define HWY_SKIP_NON_BEST_BASELINE

#include <algorithm>
#include <array>
#include <cstring>
#include <limits>
#include <type_traits>

#include "device/cpu/loops.h"
#include "device/cpu/narrow_product.h"
#include "device/cpu/packed_product.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "device/cpu/simd.cpp"
#include <hwy/foreach_target.h>

#include <hwy/highway.h>

#include "device/cpu/elementwise-inl.h"
#include "device/cpu/narrow-inl.h"
#include "device/cpu/packed-inl.h"
#include "device/cpu/product-inl.h"

namespace tegula::cpu::HWY_NAMESPACE {
InstructionSet describe() {
  return {.name = hwy::TargetName(HWY_TARGET),
          .vector_bytes = sizeof(Floats),
          .extensions = usable_extensions(sizeof(Floats)),
          .loop = &vector_loop,
          .horner = horner,
          .fold = &vector_fold,
          .multiply = &vector_multiply,
          .micro_kernel = &narrow::micro_kernel,
          .operand_loops = &narrow::operand_loops,
          .packed = &vector_packed};
}
}  // namespace tegula::cpu::HWY_NAMESPACE

#if HWY_ONCE
namespace tegula::cpu {

HWY_EXPORT(describe);

InstructionSet instruction_set(bool baseline) {
  return baseline ? HWY_STATIC_DISPATCH(describe)() : HWY_DYNAMIC_DISPATCH(describe)();
}

}  // namespace tegula::cpu
#endif
