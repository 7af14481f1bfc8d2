// The instructions for narrow products that some x86 processors have beside their vectors.
#pragma once

#include <string>

namespace tegula::cpu {

struct Extensions {
  bool vnni = false;  ///< Dot products of four bytes or two int16 in each lane.
  bool bf16 = false;  ///< And of two bfloat16.
  bool amx = false;   ///< Products of whole tiles of bytes or bfloat16.
};

/// Those that go with vectors of this size, but for the ones that `TEGULA_CPU_DISABLE` names.
Extensions usable_extensions(int vector_bytes);

/// Their names, each after a comma.
std::string to_string(const Extensions& extensions);

}  // namespace tegula::cpu
