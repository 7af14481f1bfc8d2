// What a transform makes of a tape, with the primitives' rules.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tegula/transforms.h"
#include "tensor/transforms/tape.h"

namespace tegula::tensor {

using flat::Tensors;

/// One call of a function, with the operations that depend on its arguments.
struct Run {
  Tensors arguments;
  Tensors results;
  std::vector<Tape::Entry> entries;
};

/// Calls `function` under a tape of its derivative.
Run differentiate(const char* name, const flat::Function& function, const Tensors& primals);

/// The cotangent of each argument.
Tensors pull_back(const Run& run, const Tensors& cotangents);
/// The tangent of each result.
Tensors push_forward(const Run& run, const Tensors& tangents);
/// Each result for `batches` of the arguments, or nothing for one that depends on none of them.
Tensors apply_to_batches(const Run& run, const Tensors& batches, std::int64_t size);

/// `given` as the tangent or cotangent of `x`.
Tensor conformed(const std::string& name, const char* role, const Tensor& given, const Tensor& x);
/// A tensor of the current trace that has no values.
Tensor stand_in(const graph::Type& type, const std::optional<Device>& device);

}  // namespace tegula::tensor
