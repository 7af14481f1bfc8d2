// Functions of tensors, as folders that a browser runs through WebGPU.
#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "tegula/jit.h"

namespace tegula {

namespace onnx {
class Model;
}

/// Traces `function` as `jit` does, and writes its kernels, its launches, the tensors that it captures, a JavaScript
/// module and a page into `folder`. Only the shapes and dtypes of `inputs` count, and any device serves for them. An
/// earlier export there is replaced. If any other file is in the way, nothing is written.
void export_web(const std::string& folder,
                const std::function<std::map<std::string, Tensor>(const std::map<std::string, Tensor>&)>& function,
                const std::map<std::string, TensorLike>& inputs);

/// The same for a model. It is part of the ONNX library.
void export_web(const std::string& folder, const onnx::Model& model, const std::map<std::string, Tensor>& inputs);

/// What JavaScript calls the tensors among a function's arguments and results, in order. By default one is "input" or
/// "output", and several are "input.0", "input.1" and so on.
struct WebNames {
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
};

namespace detail {

/// `tensors` by `names`, which take their defaults if there are none.
std::map<std::string, Tensor> name_tensors(const std::vector<Tensor>& tensors, std::vector<std::string>& names,
                                           const std::string& role);

}  // namespace detail

template <class Result, class... Parameters>
void export_web(const std::string& folder, const Jitted<Result, Parameters...>& function,
                const std::type_identity_t<std::tuple<Parameters...>>& arguments, WebNames names = {}) {
  std::vector<Tensor> leaves = detail::leaves_of(arguments).tensors;
  const std::map<std::string, Tensor> inputs = detail::name_tensors(leaves, names.inputs, "input");
  const auto by_name = [&](const std::map<std::string, Tensor>& stand_ins) {
    for (std::size_t i = 0; i < leaves.size(); ++i) leaves[i] = stand_ins.at(names.inputs[i]);
    const Result result = std::apply(function, detail::with_leaves(arguments, leaves));
    return detail::name_tensors(detail::leaves_of(result).tensors, names.outputs, "output");
  };
  export_web(folder, by_name, {inputs.begin(), inputs.end()});
}

}  // namespace tegula
