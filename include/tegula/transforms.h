// Derivatives and batching of functions of tensors. They compose with each other and with `jit`.
//
// A parameter or a result is a tree of tensors. Numbers and text among the parameters are passed on as they are.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "tegula/error.h"
#include "tegula/tree.h"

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

namespace detail {

template <class Tree>
flat::Tensors tensors_of(const Tree& tree) {
  return leaves_of(tree).tensors;
}

/// `function` on flat lists. It leaves its result in `result`, for the sake of the containers.
template <class Function, class Arguments, class Result>
flat::Function flattened(const Function& function, const Arguments& arguments, Result& result) {
  return [&](const flat::Tensors& tensors) {
    return tensors_of(result = std::apply(function, with_leaves(arguments, tensors)));
  };
}

/// Appends, for each tensor of `parts`, the axis of the part that it is in. One axis stands for all.
template <class... Parts>
void spread_axes(const std::vector<MappedAxis>& axes, std::vector<MappedAxis>& spread, const Parts&... parts) {
  if (axes.size() != 1 && axes.size() != sizeof...(parts)) {
    throw Error(ErrorCode::invalid_argument, "vmap: there are " + std::to_string(axes.size()) + " axes for " +
                                                 std::to_string(sizeof...(parts)) + " parameters or results");
  }
  std::size_t next = 0;
  (spread.insert(spread.end(), tensors_of(parts).size(), axes[next++ % axes.size()]), ...);
}

/// What is passed for a parameter. Those of a `Jitted` are `TensorLike`.
template <class T>
using Plain = std::conditional_t<std::is_same_v<std::remove_cvref_t<T>, TensorLike>, Tensor, std::remove_cvref_t<T>>;

template <class Result, class... Parameters>
std::function<Result(Plain<Parameters>...)> with_plain_parameters(std::function<Result(Parameters...)> function) {
  return function;
}

template <class Function>
auto typed(Function function) {
  return with_plain_parameters(std::function(std::move(function)));
}

template <std::size_t... Argnums, class Result, class... Parameters>
auto value_and_grad(std::function<Result(Parameters...)> function) {
  return [function = std::move(function)](Parameters... given) {
    std::tuple<Parameters...> arguments(std::move(given)...);
    const std::tuple<std::tuple_element_t<Argnums, std::tuple<Parameters...>>...> primals(
        std::get<Argnums>(arguments)...);
    const auto of_chosen = [&](const auto&... chosen) {
      std::tie(std::get<Argnums>(arguments)...) = std::tie(chosen...);
      return std::apply(function, arguments);
    };
    Result result;
    const flat::Tensors leaves =
        flat::value_and_grad(flattened(of_chosen, primals, result), tensors_of(primals)).second;
    if constexpr (sizeof...(Argnums) == 1) {
      return std::pair(std::move(result), std::get<0>(with_leaves(primals, leaves)));
    } else {
      return std::pair(std::move(result), with_leaves(primals, leaves));
    }
  };
}

}  // namespace detail

/// A function that gives a pair: what `function` gives, and its gradient by the parameter at `Argnum`, or a tuple of
/// them if there are `More`. `function` gives one float, or a pair of that and whatever else it has to tell.
template <std::size_t Argnum = 0, std::size_t... More, class Function>
auto value_and_grad(Function function) {
  return detail::value_and_grad<Argnum, More...>(detail::typed(std::move(function)));
}

/// A function that gives only the gradient, or a pair of that and the second part of what `function` gives.
template <std::size_t Argnum = 0, std::size_t... More, class Function>
auto grad(Function function) {
  const auto wrap = []<class Result, class... Parameters>(std::function<Result(Parameters...)> typed) {
    return [both = detail::value_and_grad<Argnum, More...>(std::move(typed))](Parameters... arguments) {
      auto [value, gradient] = both(std::move(arguments)...);
      if constexpr (std::is_same_v<Result, Tensor>) {
        return gradient;
      } else {
        return std::pair(std::move(gradient), std::move(value.second));
      }
    };
  };
  return wrap(detail::typed(std::move(function)));
}

/// `function(primals...)`, and a function from its cotangent to a tuple of those of `primals`.
template <class Function, class... Primals>
auto vjp(const Function& function, const Primals&... primals) {
  using Result = std::invoke_result_t<Function, Primals...>;
  const std::tuple<Primals...> arguments(primals...);
  Result result;
  auto pull_back = flat::vjp(detail::flattened(function, arguments, result), detail::tensors_of(arguments)).second;
  return std::pair(std::move(result), [arguments, pull_back = std::move(pull_back)](const Result& cotangent) {
    return detail::with_leaves(arguments, pull_back(detail::tensors_of(cotangent)));
  });
}

/// `function` of `primals`, and its derivative in the direction of `tangents`.
template <class Function, class... Primals>
auto jvp(const Function& function, const std::tuple<Primals...>& primals, const std::tuple<Primals...>& tangents) {
  std::invoke_result_t<Function, Primals...> result;
  const flat::Tensors pushed =
      flat::jvp(detail::flattened(function, primals, result), detail::tensors_of(primals), detail::tensors_of(tangents))
          .second;
  return std::pair(result, detail::with_leaves(result, pushed));
}

struct VmapOptions {
  /// One for all the parameters, or one for each.
  std::vector<MappedAxis> in_axes{0};
  /// One for all of the result, or one for each part of a tuple or pair.
  std::vector<MappedAxis> out_axes{0};
};

/// `function`, which is written for one example, for a batch of them.
template <class Function>
auto vmap(Function function, const VmapOptions& options = {}) {
  const auto wrap = [&]<class Result, class... Parameters>(std::function<Result(Parameters...)> typed) {
    return [typed = std::move(typed), options](Parameters... given) {
      std::vector<MappedAxis> in_axes, out_axes;
      detail::spread_axes(options.in_axes, in_axes, given...);
      const auto noting_axes = [&](const Parameters&... examples) {
        Result made = typed(examples...);
        const auto note = [&](const auto&... parts) { detail::spread_axes(options.out_axes, out_axes, parts...); };
        if constexpr (requires { std::tuple_size<Result>::value; }) {
          std::apply(note, made);
        } else {
          note(made);
        }
        return made;
      };
      const std::tuple<Parameters...> arguments(std::move(given)...);
      Result result;
      const flat::Tensors all = flat::vmap(detail::flattened(noting_axes, arguments, result),
                                           detail::tensors_of(arguments), in_axes, out_axes);
      return detail::with_leaves(std::move(result), all);
    };
  };
  return wrap(detail::typed(std::move(function)));
}

/// `function` with `derivative(arguments, result, cotangent)` in the place of its own. That takes a tuple of the
/// arguments, and gives one of their cotangents, in which a tensor that holds nothing stands for zeros.
template <class Function, class Derivative>
auto custom_vjp(Function function, Derivative derivative) {
  const auto wrap = [&]<class Result, class... Parameters>(std::function<Result(Parameters...)> typed) {
    return [typed = std::move(typed), derivative = std::move(derivative)](Parameters... given) {
      const std::tuple<Parameters...> arguments(std::move(given)...);
      const auto result = std::make_shared<Result>();
      const auto pull_back = [=](const auto& primals, const auto& results, const auto& cotangents) {
        return detail::tensors_of(derivative(detail::with_leaves(arguments, primals),
                                             detail::with_leaves(*result, results),
                                             detail::with_leaves(*result, cotangents)));
      };
      const flat::Tensors results =
          flat::custom_vjp(detail::flattened(typed, arguments, *result), pull_back, detail::tensors_of(arguments));
      return detail::with_leaves(*result, results);
    };
  };
  return wrap(detail::typed(std::move(function)));
}

}  // namespace tegula
