// A kernel in the tile language as an operator on tensors.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "tegula/lang.h"
#include "tegula/tensor.h"

namespace tegula {

struct Out {
  Shape shape;
  Dtype dtype = float32;
  std::optional<Scalar> fill;
};
/// A new array for the kernel to write. Without `fill`, what the kernel does not write is unspecified.
inline Out out(Shape shape, Dtype dtype, std::optional<Scalar> fill = {}) { return {std::move(shape), dtype, fill}; }

struct Inout {
  Tensor tensor;
};
/// An array that starts as `tensor`. It is a copy, unless `tensor` was donated to `jit` or nothing else uses it.
inline Inout inout(Tensor tensor) { return {std::move(tensor)}; }

/// A tensor is read-only. A number is a run-time value, which keeps its digits until it meets a tile.
using KernelArgument = std::variant<Tensor, Out, Inout, Scalar>;
/// What the kernel sees of an argument: a `Tile` for a number, and otherwise a `View`.
using KernelParameter = std::variant<lang::View, lang::Tile>;

struct LaunchOptions {
  std::string name = "kernel";   ///< Shown by `explain`, the profiler and errors.
  std::optional<Device> device;  ///< By default that of the tensors, or "auto" if there is none.
};

/// Records `kernel` at once, and gives a tensor for each `Out` and `Inout`, in order. `launch` and language bindings
/// build on it.
std::vector<Tensor> launch_kernel(const std::function<void(const std::vector<KernelParameter>&)>& kernel, Grid grid,
                                  const std::vector<KernelArgument>& arguments, const LaunchOptions& options = {});

/// Runs `kernel` for each block of `grid`, and gives an array with a tensor for each `out` and `inout`. A parameter
/// that is a `View` takes a tensor, an `out` or an `inout`; a `Tile` takes a number at run time, or a tensor of
/// rank 0, as `jit` makes of one; any other is a constant.
template <class Kernel, class... Arguments>
auto launch(const LaunchOptions& options, Kernel kernel, Grid grid, const Arguments&... arguments) {
  constexpr auto count = (0 + ... + (std::is_same_v<Arguments, Out> || std::is_same_v<Arguments, Inout>));
  const auto run = [&]<class... Parameters>(const std::function<void(Parameters...)>& typed) {
    std::vector<KernelArgument> passed;
    // Gives a function that turns the kernel's parameters into this one.
    const auto bind = [&]<class Parameter>(std::type_identity<Parameter>, const auto& argument) {
      if constexpr (std::is_same_v<Parameter, lang::Tile> && std::is_same_v<decltype(argument), const Tensor&>) {
        passed.emplace_back(argument);
        return
            [at = passed.size() - 1](const auto& parameters) { return load(std::get<lang::View>(parameters[at]), {}); };
      } else if constexpr (std::is_same_v<Parameter, lang::View> || std::is_same_v<Parameter, lang::Tile>) {
        passed.emplace_back(argument);
        return [at = passed.size() - 1](const auto& parameters) { return std::get<Parameter>(parameters[at]); };
      } else {
        return [&argument](const auto&) -> Parameter { return argument; };
      }
    };
    const std::tuple getters{bind(std::type_identity<std::remove_cvref_t<Parameters>>{}, arguments)...};
    const auto body = [&](const std::vector<KernelParameter>& parameters) {
      std::apply([&](const auto&... get) { typed(get(parameters)...); }, getters);
    };
    return launch_kernel(body, grid, passed, options);
  };
  std::array<Tensor, count> outputs;
  std::ranges::move(run(std::function(std::move(kernel))), outputs.begin());
  return outputs;
}

template <class Kernel, class... Arguments>
  requires(!std::is_same_v<Kernel, LaunchOptions>)
auto launch(Kernel kernel, Grid grid, const Arguments&... arguments) {
  return launch(LaunchOptions{}, std::move(kernel), grid, arguments...);
}

}  // namespace tegula
