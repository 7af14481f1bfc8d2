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
#include "tegula/tree.h"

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

/// What `jit` returns. Each parameter, and the result, is a tree of tensors. A number may be passed for a `Tensor`, and
/// another value of it traces nothing.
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
    JitCache::Results results = cache_.call(std::move(call.arguments), call.key, body(call.containers));
    return detail::with_leaves(std::any_cast<Result>(std::move(results.structure)), std::move(results.tensors));
  }

  Explanation explain(Passed<Parameters>... arguments, const ExplainOptions& options = {}) const {
    Call call = flatten(std::move(arguments)...);
    return JitCache::explain(std::move(call.arguments), body(call.containers), options);
  }

  /// How many programs it holds.
  std::size_t cache_size() const { return cache_.size(); }

 private:
  using Containers = std::tuple<Parameters...>;

  struct Call {
    std::vector<JitCache::Argument> arguments;
    Containers containers;  ///< Emptied of their tensors.
    std::string key;        ///< Their keys and lengths.
  };

  Call flatten(Passed<Parameters>... arguments) const {
    Call call;
    int position = 0;
    [[maybe_unused]] const auto take_apart = [&]<class T>(T argument) {
      const bool donated = std::ranges::find(donate_, position++) != donate_.end();
      if constexpr (std::is_same_v<T, TensorLike>) {
        call.arguments.push_back({std::move(argument), donated});
        return Tensor();
      } else {
        detail::for_each_part(argument, [&]<class Part>(const std::string& name, Part& part) {
          static_assert(!detail::PlainValue<Part>, "a program would keep this value: make the parameter a Tensor");
          call.key += std::to_string(name.size()) + ':' + name;
          if constexpr (std::is_same_v<Part, Tensor>) call.arguments.push_back({std::move(part), donated});
        });
        return argument;
      }
    };
    call.containers = Containers{take_apart(std::move(arguments))...};
    return call;
  }

  JitCache::Body body(const Containers& containers) const {
    return [this, &containers](std::vector<Tensor> stand_ins) {
      Result result = std::apply(function_, detail::with_leaves(containers, std::move(stand_ins)));
      std::vector<Tensor> leaves;
      detail::for_each_leaf(result, [&](const std::string&, Tensor& leaf) { leaves.push_back(std::move(leaf)); });
      return JitCache::Results{std::move(leaves), std::move(result)};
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
