// The number arguments of a launch within `jit`, where the host has other values for them at each call.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "lang/numbers.h"
#include "tegula/tensor.h"

namespace tegula::tensor {

struct TracedNumbers {
  /// It takes a number for each argument of the launch: 0 for an array.
  using Formula = std::function<Scalar(const std::vector<Scalar>&)>;

  /// Gives the weak tensor that stands for the argument at a place.
  std::function<Tensor(int)> argument;
  /// Gives one that stands for a formula.
  std::function<Tensor(const Formula&)> derive;
  /// Has the function traced again for numbers that change a formula's result.
  std::function<void(const Formula&)> guard;

  /// Makes `call` load the parameters of `numbers` from tensors, which `add_input` binds.
  void load(const std::shared_ptr<const lang::Numbers>& numbers, const Target& target, lang::Call& call,
            const std::function<lang::Operand(const Tensor&)>& add_input) const;
};

}  // namespace tegula::tensor
