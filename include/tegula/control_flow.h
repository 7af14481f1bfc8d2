// Branches and loops whose bodies are traced and compiled once. They compose with `jit` and the transforms.
//
// A body may use any tensor around it. What it carries or gives is a tree of tensors.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <tuple>
#include <type_traits>
#include <utility>

#include "tegula/transforms.h"

namespace tegula {

struct ScanOptions {
  /// The number of steps, which is otherwise the first extent of what is scanned.
  std::optional<std::int64_t> length;
  /// Takes the rows from the last to the first. Each result still stands in the row that it was made from.
  bool reverse = false;
};

namespace flat {

using Thunk = std::function<Tensors()>;
using Test = std::function<Tensor(const Tensors&)>;

Tensors cond(const Tensor& predicate, const Thunk& if_true, const Thunk& if_false);
Tensors while_loop(const Test& test, const Function& body, const Tensors& carries);
/// `body` gets the counter, and then the carries.
Tensors fori_loop(const TensorLike& lower, const TensorLike& upper, const Function& body, const Tensors& carries);
/// `body` gets the carries and then the rows, and gives the carries and then the rows that are stacked.
Tensors scan(const Function& body, const Tensors& carries, const Tensors& scanned, const ScanOptions& options = {});
Tensors remat(const Thunk& function);

}  // namespace flat

namespace detail {

template <class Carry>
flat::Tensors carried(const Carry& before, const Carry& after, const char* name) {
  return leaves_like(leaves_of(before), after,
                     std::string(name) + ": the body changes the keys or the lengths of its carry");
}

}  // namespace detail

/// `if_true(operands...)` or `if_false(operands...)`. Only that one runs, but both must give the same shapes and
/// dtypes.
template <class IfTrue, class IfFalse, class... Operands>
auto cond(const Tensor& predicate, const IfTrue& if_true, const IfFalse& if_false, const Operands&... operands) {
  using Result = std::decay_t<std::invoke_result_t<IfTrue, Operands...>>;
  Result result;
  const flat::Tensors tensors = flat::cond(
      predicate, [&] { return detail::tensors_of(result = if_true(operands...)); },
      [&] {
        return detail::leaves_like(detail::leaves_of(result), Result(if_false(operands...)),
                                   "cond: the arms' results differ in their keys or their lengths");
      });
  return detail::with_leaves(std::move(result), tensors);
}

/// Replaces `carry` with `body(carry)` for as long as `test(carry)` holds. It has no gradient.
template <class Test, class Body, class Carry>
Carry while_loop(const Test& test, const Body& body, const Carry& carry) {
  const auto tree = [&](const flat::Tensors& tensors) { return detail::with_leaves(carry, tensors); };
  return tree(flat::while_loop(
      [&](const flat::Tensors& now) { return test(tree(now)); },
      [&](const flat::Tensors& now) { return detail::carried<Carry>(carry, body(tree(now)), "while_loop"); },
      detail::tensors_of(carry)));
}

/// Replaces `carry` with `body(i, carry)` for each `i` from `lower` and before `upper`. It is a `scan` if both are
/// numbers, and otherwise a `while_loop`.
template <class Body, class Carry>
Carry fori_loop(const TensorLike& lower, const TensorLike& upper, const Body& body, const Carry& carry) {
  const auto step = [&](const flat::Tensors& tensors) {
    const auto [i, now] = detail::with_leaves(std::pair(Tensor(), carry), tensors);
    return detail::carried<Carry>(carry, body(i, now), "fori_loop");
  };
  return detail::with_leaves(carry, flat::fori_loop(lower, upper, step, detail::tensors_of(carry)));
}

/// `body(carry, x)` gives a pair of the next carry and a `y`, for each row `x` of `xs`. This gives a pair of the last
/// carry and the stacked `y`s.
template <class Body, class Carry, class Scanned>
auto scan(const Body& body, const Carry& carry, const Scanned& xs, const ScanOptions& options = {}) {
  std::decay_t<std::invoke_result_t<Body, Carry, Scanned>> result;
  const auto step = [&](const flat::Tensors& tensors) {
    result = std::apply(body, detail::with_leaves(std::pair(carry, xs), tensors));
    detail::carried<Carry>(carry, std::get<0>(result), "scan");
    return detail::tensors_of(result);
  };
  const flat::Tensors tensors = flat::scan(step, detail::tensors_of(carry), detail::tensors_of(xs), options);
  return detail::with_leaves(std::move(result), tensors);
}

/// `function`, whose gradient keeps only its inputs, and computes the rest again.
template <class Function>
auto remat(Function function) {
  const auto wrap = []<class Result, class... Parameters>(std::function<Result(Parameters...)> typed) {
    return [typed = std::move(typed)](Parameters... arguments) {
      Result result;
      const flat::Tensors tensors = flat::remat([&] { return detail::tensors_of(result = typed(arguments...)); });
      return detail::with_leaves(std::move(result), tensors);
    };
  };
  return wrap(detail::typed(std::move(function)));
}

}  // namespace tegula
