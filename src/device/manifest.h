#pragma once

#include <string>
#include <vector>

#include "tegula/dtype.h"
#include "tegula/shape.h"

namespace tegula::backend {

/// What a checked device is told of a launch.
struct Manifest {
  struct Argument {
    std::string name;
    Dtype dtype = float32;
    Shape shape;
    Strides strides;
    bool fresh = false;  ///< It holds nothing until this launch, or a later one, writes it.
  };

  std::string kernel;
  std::vector<Argument> arguments;  ///< One for each buffer.
};

}  // namespace tegula::backend
