// Optimisers, with PyTorch's arithmetic. They hold no state: each step takes it and gives the next. Under `jit`, with
// the parameters and the state donated, a step is one pass over each parameter, in place.
#pragma once

#include <array>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "tegula/tree.h"

namespace tegula::optim {

/// The steps taken so far, as an int32 of rank 0, and for each moment a tensor for each parameter. The moments of
/// half precision are float32.
using State = std::pair<Tensor, std::vector<std::vector<Tensor>>>;

class Optimizer {
 public:
  /// The state before the first step, for a tree of floats.
  template <class Tree>
  State init(const Tree& parameters) const {
    return init_leaves(detail::leaves_of(parameters));
  }

  /// The parameters and the state after one step. `lr`, a number or a tensor of size 1, replaces the optimiser's own.
  template <class Tree>
  std::pair<Tree, State> update(Tree parameters, const Tree& gradients, State state,
                                const std::optional<TensorLike>& lr = {}) const {
    detail::Leaves leaves = detail::leaves_of(parameters);
    const std::string complaint = name_ + ": the gradients and the parameters differ in their keys or their lengths";
    update_leaves(leaves, detail::leaves_like(leaves, gradients, complaint), state, lr);
    return {detail::with_leaves(std::move(parameters), std::move(leaves.tensors)), std::move(state)};
  }

  /// Not part of the stable interface.
  State init_leaves(const detail::Leaves& parameters) const;
  void update_leaves(detail::Leaves& parameters, const std::vector<Tensor>& gradients, State& state,
                     const std::optional<TensorLike>& lr) const;

 protected:
  /// Gives the next value of a parameter, and advances its moments.
  using Rule = std::function<Tensor(const Tensor& parameter, const Tensor& gradient, std::vector<Tensor>& moments)>;
  /// The rule of a step, counted from 1. Both numbers have the dtype that it computes in.
  using Rules = std::function<Rule(const Tensor& step, const Tensor& lr)>;

  Optimizer(std::string name, double lr, int moments, Rules rules);

 private:
  std::string name_;
  double lr_;
  int moments_;
  Rules rules_;
};

struct SGDOptions {
  double lr = 1e-3;
  double momentum = 0;
  double weight_decay = 0;  ///< Adds this much of a parameter to its gradient.
  bool nesterov = false;
};

class SGD : public Optimizer {
 public:
  explicit SGD(const SGDOptions& options = {});
};

struct AdamWOptions {
  double lr = 1e-3;
  std::array<double, 2> betas{0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 1e-2;  ///< Each step shrinks a parameter by `lr` times this.
};

class AdamW : public Optimizer {
 public:
  explicit AdamW(const AdamWOptions& options = {});
};

/// The gradients, scaled alike so that their joint Euclidean norm is at most `max_norm`, and that norm before.
std::pair<std::vector<Tensor>, Tensor> clip_grad_norm(std::vector<Tensor> gradients, const TensorLike& max_norm);

template <class Tree>
std::pair<Tree, Tensor> clip_grad_norm(Tree gradients, const TensorLike& max_norm) {
  auto [clipped, norm] = clip_grad_norm(detail::leaves_of(gradients).tensors, max_norm);
  return {detail::with_leaves(std::move(gradients), std::move(clipped)), std::move(norm)};
}

}  // namespace tegula::optim
