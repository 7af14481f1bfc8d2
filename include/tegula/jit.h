// Functions of tensors, traced once for each set of shapes and then replayed.
#pragma once

#include <algorithm>
#include <any>
#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "tegula/explain.h"
#include "tegula/tensor.h"

namespace tegula {

/// The programs of one function, whose arguments and results are flat lists. `jit` and language bindings build on it.
/// Copies share the programs, and threads may call it at once.
class JitCache {
 public:
  struct Argument {
    /// A number is a run-time value: the body sees a tensor of rank 0 that is as weak as the number.
    TensorLike value;
    /// The program may write over this tensor's memory. It copies it first if anything else still refers to it.
    bool donated = false;
  };

  struct Results {
    std::vector<Tensor> tensors;
    /// What the caller needs to put `tensors` back in their containers. It is kept with the program.
    std::any structure;
  };

  /// Gets a stand-in for each argument, whose values cannot be read. Other tensors that it uses are computed once, and
  /// held as constants.
  using Body = std::function<Results(std::vector<Tensor>)>;

  /// Keeps the `capacity` programs that were used last.
  explicit JitCache(std::size_t capacity = 64);

  /// Enqueues the program for these shapes, strides, dtypes, devices and donations, and for `key`, which stands for all
  /// else that `body` depends on. If there is none, traces `body` first. Within another trace, just calls `body`.
  Results call(std::vector<Argument> arguments, const std::string& key, const Body& body) const;

  /// The program that `call` would trace.
  static Explanation explain(std::vector<Argument> arguments, const Body& body, const ExplainOptions& options = {});

  /// How many programs it holds.
  std::size_t size() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

struct JitOptions {
  /// The positions of the parameters whose memory the function may reuse. Pass their arguments with `std::move`: one
  /// that is still held elsewhere is copied.
  std::vector<int> donate;
  std::size_t cache_capacity = 64;
};

namespace detail {

/// The leaves of nested containers, and the length of each vector among them.
template <class Leaf>
struct Flattened {
  std::vector<Leaf> leaves;
  std::vector<std::size_t> lengths;

  template <class T>
  void add(T value) {
    if constexpr (std::is_convertible_v<T, Leaf>) {
      leaves.emplace_back(std::move(value));
    } else if constexpr (requires { std::tuple_size<T>::value; }) {
      std::apply([this](auto&... parts) { (this->add(std::move(parts)), ...); }, value);
    } else {
      lengths.push_back(value.size());
      for (auto& part : value) add(std::move(part));
    }
  }
};

/// The inverse of `Flattened`.
struct Unflattener {
  std::vector<Tensor>::iterator leaf;
  std::vector<std::size_t>::const_iterator length;

  template <class T>
  T take() {
    T value;
    fill(value);
    return value;
  }

  template <class T>
  void fill(T& value) {
    if constexpr (std::is_same_v<T, Tensor>) {
      value = std::move(*leaf++);
    } else if constexpr (requires { std::tuple_size<T>::value; }) {
      std::apply([this](auto&... parts) { (this->fill(parts), ...); }, value);
    } else {
      value.resize(*length++);
      for (auto& part : value) fill(part);
    }
  }
};

}  // namespace detail

/// What `jit` returns. Each parameter, and the result, is a `Tensor`, or a vector, tuple, pair or array of such. A
/// number may be passed for a `Tensor`, and another value of it traces nothing.
template <class Result, class... Parameters>
class Jitted {
  template <class T>
  using Passed = std::conditional_t<std::is_same_v<T, Tensor>, TensorLike, T>;

 public:
  Jitted(std::function<Result(Parameters...)> function, JitOptions options)
      : function_(std::move(function)), donate_(std::move(options.donate)), cache_(options.cache_capacity) {}

  /// Enqueues the work, and does not wait for the device.
  Result operator()(Passed<Parameters>... arguments) const {
    Call call = flatten(std::move(arguments)...);
    std::string key;
    for (const std::size_t length : call.lengths) key += std::to_string(length) + ',';
    JitCache::Results results = cache_.call(std::move(call.arguments), key, body(call.lengths));
    const auto& lengths = std::any_cast<const std::vector<std::size_t>&>(results.structure);
    return detail::Unflattener{results.tensors.begin(), lengths.begin()}.take<Result>();
  }

  Explanation explain(Passed<Parameters>... arguments, const ExplainOptions& options = {}) const {
    Call call = flatten(std::move(arguments)...);
    return JitCache::explain(std::move(call.arguments), body(call.lengths), options);
  }

  /// How many programs it holds.
  std::size_t cache_size() const { return cache_.size(); }

 private:
  struct Call {
    std::vector<JitCache::Argument> arguments;
    std::vector<std::size_t> lengths;
  };

  Call flatten(Passed<Parameters>... arguments) const {
    Call call;
    detail::Flattened<TensorLike> flat;
    int position = 0;
    [[maybe_unused]] const auto add = [&](auto argument) {
      const bool donated = std::ranges::find(donate_, position++) != donate_.end();
      flat.add(std::move(argument));
      for (TensorLike& leaf : flat.leaves) call.arguments.push_back({std::move(leaf), donated});
      flat.leaves.clear();
    };
    (add(std::move(arguments)), ...);
    call.lengths = std::move(flat.lengths);
    return call;
  }

  JitCache::Body body(const std::vector<std::size_t>& lengths) const {
    return [this, &lengths](std::vector<Tensor> leaves) {
      auto parameters = detail::Unflattener{leaves.begin(), lengths.begin()}.take<std::tuple<Parameters...>>();
      detail::Flattened<Tensor> flat;
      flat.add(std::apply(function_, std::move(parameters)));
      return JitCache::Results{std::move(flat.leaves), std::move(flat.lengths)};
    };
  }

  std::function<Result(Parameters...)> function_;
  std::vector<int> donate_;
  JitCache cache_;
};

/// `function` as one fused program for each set of argument shapes. The tensors that it captures are constants.
template <class Function>
auto jit(Function function, JitOptions options = {}) {
  const auto wrap = [&]<class Result, class... Parameters>(std::function<Result(Parameters...)> typed) {
    return Jitted<Result, std::remove_cvref_t<Parameters>...>(std::move(typed), std::move(options));
  };
  return wrap(std::function(std::move(function)));
}

}  // namespace tegula
