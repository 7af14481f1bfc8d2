// Loads, stores and atomics.
#pragma once

#include <optional>
#include <vector>

#include "device/cpu/frame.h"
#include "lang/opcode.h"

namespace tegula::cpu {

/// An `ir::Access` on registers. Plain numbers are those of scalar registers.
struct Access {
  struct Axis {
    Register index;
    int size, stride, tile_axis;
  };

  int memory = 0;
  int offset = 0;
  Register mask, data;
  std::vector<Axis> axes;
  Form form;
  Dtype index_dtype = int32;
};

/// Gives a view where it can, and otherwise fills `home`.
Step load_step(Access access, const Home& home);
Step store_step(Access access);
/// Only a `cas` reads `expected`. The previous values go to `home`, if there is one.
Step atomic_step(Access access, ir::Atomic atomic, Dtype dtype, Register expected, const std::optional<Home>& home);

/// Visits each element that the access does not skip.
void for_each_address(const Access& access, const Frame& frame, const std::function<void(std::byte*)>& visit);

}  // namespace tegula::cpu
