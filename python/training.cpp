// Optimisers and checkpoints, on flat lists of named tensors.
#include "training.h"

#include <nanobind/stl/array.h>
#include <nanobind/stl/pair.h>

#include "tegula/checkpoint.h"
#include "tegula/optim.h"
#include "text.h"

namespace tegula::python {

void bind_training(nb::module_& module) {
  using Names = std::vector<std::string>;
  using Tensors = std::vector<Tensor>;
  using optim::Optimizer;

  module.def(
      "save",
      [](const Path& path, const Names& names, const Tensors& tensors,
         const std::map<std::string, std::string>& metadata) {
        detail::save_leaves(path.text, {names, tensors}, {metadata});
      },
      "path"_a, "names"_a, "tensors"_a, "metadata"_a, WithoutGil());
  module.def(
      "load",
      [](const Path& path, const Names& names, const Tensors& like) {
        return detail::load_leaves(path.text, {names, like});
      },
      "path"_a, "names"_a, "like"_a, WithoutGil());

  nb::class_<Optimizer>(module, "Optimizer")
      .def(
          "init",
          [](const Optimizer& self, const Names& names, const Tensors& parameters) {
            return self.init_leaves({names, parameters});
          },
          "names"_a, "parameters"_a, WithoutGil())
      .def(
          "update",
          [](const Optimizer& self, const Names& names, const Tensors& parameters, const Tensors& gradients,
             optim::State state, const std::optional<TensorLike>& lr) {
            detail::Leaves leaves{names, parameters};
            self.update_leaves(leaves, gradients, state, lr);
            return std::pair(std::move(leaves.tensors), std::move(state));
          },
          "names"_a, "parameters"_a, "gradients"_a, "state"_a, "lr"_a.none(), WithoutGil());
  module.def(
      "sgd",
      [](double lr, double momentum, double weight_decay, bool nesterov) -> Optimizer {
        return optim::SGD({lr, momentum, weight_decay, nesterov});
      },
      "lr"_a, "momentum"_a, "weight_decay"_a, "nesterov"_a);
  module.def(
      "adamw",
      [](double lr, std::array<double, 2> betas, double eps, double weight_decay) -> Optimizer {
        return optim::AdamW({lr, betas, eps, weight_decay});
      },
      "lr"_a, "betas"_a, "eps"_a, "weight_decay"_a);
  module.def(
      "clip_grad_norm",
      [](const Tensors& gradients, const TensorLike& max_norm) { return optim::clip_grad_norm(gradients, max_norm); },
      "gradients"_a, "max_norm"_a, WithoutGil());
}

}  // namespace tegula::python
