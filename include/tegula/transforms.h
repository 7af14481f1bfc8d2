// Derivatives and batching of functions of tensors. They compose with each other and with `jit`.
//
// A parameter or a result is a `Tensor`, or a vector, map, tuple, pair or array of such. Anything else among the
// parameters is passed on as it is.
#pragma once

#include <array>
#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "tegula/error.h"
#include "tegula/tensor.h"

namespace tegula {

/// The values of `x`, as a constant to every derivative. It costs nothing.
Tensor stop_gradient(const Tensor& x);

/// An axis to map over, or none for what all examples share.
using MappedAxis = std::optional<int>;

/// The transforms of functions whose arguments and results are flat lists. The others, and language bindings, build on
/// them.
namespace flat {

using Tensors = std::vector<Tensor>;
using Function = std::function<Tensors(const Tensors&)>;
/// Gives a cotangent for each argument. Nothing, in place of a tensor, stands for zeros.
using Derivative = std::function<Tensors(const Tensors& arguments, const Tensors& results, const Tensors& cotangents)>;

/// The results, and a function from their cotangents to those of `primals`. It takes nothing for zeros.
std::pair<Tensors, Function> vjp(const Function& function, const Tensors& primals);
/// The results, and the gradients of the first, which is a scalar.
std::pair<Tensors, Tensors> value_and_grad(const Function& function, const Tensors& primals);
/// The results and their tangents.
std::pair<Tensors, Tensors> jvp(const Function& function, const Tensors& primals, const Tensors& tangents);
/// There is an axis for each argument. `out_axes` is read once `function` has returned, and then has one for each
/// result.
Tensors vmap(const Function& function, const Tensors& arguments, const std::vector<MappedAxis>& in_axes,
             const std::vector<MappedAxis>& out_axes);
Tensors custom_vjp(const Function& function, Derivative derivative, const Tensors& arguments,
                   std::string name = "custom_vjp");

}  // namespace flat

}  // namespace tegula
