// Elementwise operations on tiles of one shape, run together in strips that fit L1.
#pragma once

#include <array>
#include <vector>

#include "device/cpu/frame.h"
#include "device/cpu/loops.h"

namespace tegula::cpu {

/// An elementwise operation on numbered places: the strips of a chain, or scalar registers.
struct Instruction {
  Loop loop = nullptr;
  int result = 0;
  std::array<int, 3> operands{};
};

/// Strips are numbered from the inputs, through the outputs, to the temporaries, which never leave the cache. The
/// numbers after those stand for the polynomials.
struct Chain {
  static constexpr int max_instructions = 30;

  struct Input {
    Register source;
    Form form;
    Loop repeat = nullptr;
    bool may_be_cold = false;  ///< It may be a view of an argument.
  };
  struct Output {
    Home home;
    int itemsize = 1;
  };

  Form form;  ///< With the size of the largest element in the chain.
  std::vector<Input> inputs;
  std::vector<Output> outputs;
  int temporaries = 0;
  std::vector<Instruction> code;
  std::vector<std::vector<int>> polynomials;  ///< The scalar registers that hold the terms of each.

  /// Makes one instruction of each run of `fma` that follows Horner's rule, which then stays in registers.
  void fuse_polynomials(const InstructionSet& set);
  void operator()(Frame& frame) const;
};

}  // namespace tegula::cpu
