// What the rules of primitives are made with, beside the public operators.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "graph/rules.h"
#include "tegula/tensor.h"

namespace tegula::tensor {

using graph::Backward;
using graph::Batch;
using graph::Forward;

std::vector<Tensor> part(const std::vector<Tensor>& tensors, std::size_t start, std::size_t count);
std::vector<Tensor> joined(std::vector<Tensor> first, const std::vector<Tensor>& second);

/// Zeros with the dtype and the device of `x`.
Tensor zeros_as(const Tensor& x, const Shape& shape);
/// Either may hold nothing.
void accumulate(Tensor& sum, const Tensor& term);
/// The cotangent of a result, with zeros in place of nothing.
Tensor cotangent(const Backward& call, int result = 0);

Shape with_batch(std::int64_t size, Shape shape);
Shape without_batch(const Shape& shape);
Tensor move_axis(const Tensor& x, int from, int to);
/// An input with the batch as its first axis, along which it is broadcast if it has none.
Tensor batched(const Batch& call, int input);
/// The same with the batch merged into the example's first axis, and the inverse of that for a result.
Tensor folded(const Batch& call, int input);
Tensor unfolded(const Batch& call, const Tensor& result);

/// The batching rule of a primitive that takes any number of leading axes.
std::vector<Tensor> batch_along_new_axis(const Batch& call);
/// The batching rule of a primitive that treats the first axis of every input and result as a batch, and whose
/// parameters do not depend on its extent.
std::vector<Tensor> batch_along_first_axis(const Batch& call);
/// The batching rule of last resort: `function` on the inputs of each example in turn.
std::vector<Tensor> batch_one_by_one(const Batch& call,
                                     const std::function<std::vector<Tensor>(const std::vector<Tensor>&)>& function);

/// Gives a composition of operators a rule of its own: the results of `function` on `inputs`, whose cotangents go back
/// through `vjp`. Under `vmap`, `vjp` must use no tensors but those that it is given.
std::vector<Tensor> with_vjp(std::string name, const std::vector<Tensor>& inputs,
                             const std::function<std::vector<Tensor>(const std::vector<Tensor>&)>& function,
                             std::function<std::vector<Tensor>(const Backward&)> vjp);

/// Whether `grad`, `vjp` or `jvp` is following `x`, so that an operator may keep what its rule will need.
bool is_differentiated(const Tensor& x);

}  // namespace tegula::tensor
