// What the tests of atomics share.
#pragma once

#include "device/harness.h"

namespace tegula::lang::test {

inline bool is_webgpu(const Kernel& test) { return std::string_view(test.GetParam().device) == "webgpu"; }

/// Those of `dtypes` that the device has atomics on. tests/codegen shows that the others are refused.
inline std::vector<Dtype> atomic_dtypes(const Kernel& test,
                                        std::vector<Dtype> dtypes = {int32, uint32, int64, uint64, float16, bfloat16,
                                                                     float32, float64}) {
  std::erase_if(dtypes, [&](Dtype dtype) { return !test.has_int64_atomics() && itemsize(dtype) == 8; });
  return dtypes;
}

}  // namespace tegula::lang::test
