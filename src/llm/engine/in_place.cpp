#include "llm/engine/in_place.h"

#include <utility>

#include "tegula/ops.h"

namespace tegula::llm {
namespace {

/// The arguments of an update's program, and the variables that they come from.
class Call {
 public:
  explicit Call(const Update& update) : update_(update) {
    for (Tensor* input : update.inputs) {
      if (!input->has_value()) continue;
      arguments.push_back({*input});
      variables_.push_back(input);
    }
    for (Tensor* output : update.outputs) {
      if (!output->has_value()) continue;
      arguments.push_back({std::exchange(*output, {}), /*donated=*/true});
      variables_.push_back(output);
    }
  }

  /// The variables hold `stand_ins` while the work is traced.
  JitCache::Results operator()(std::vector<Tensor> stand_ins) const {
    const auto exchange = [&] {
      for (std::size_t i = 0; i < stand_ins.size(); ++i) std::swap(*variables_[i], stand_ins[i]);
    };
    exchange();
    update_.work();
    JitCache::Results results;
    for (Tensor* output : update_.outputs) results.tensors.push_back(std::exchange(*output, {}));
    exchange();
    return results;
  }

  std::vector<JitCache::Argument> arguments;

 private:
  const Update& update_;
  std::vector<Tensor*> variables_;
};

}  // namespace

void Update::run(const JitCache& programs) const {
  Call call(*this);
  JitCache::Results results = programs.call(std::move(call.arguments), key, std::cref(call));
  for (std::size_t i = 0; i < outputs.size(); ++i) *outputs[i] = std::move(results.tensors[i]);
}

Explanation Update::explain(const ExplainOptions& options) const {
  Call call(*this);
  return JitCache::explain(std::move(call.arguments), std::cref(call), options);
}

void enlarge(Tensor& tensor, const Shape& shape, const TensorOptions& options) {
  if (tensor.has_value() && tensor.shape() == shape) return;
  Tensor larger = zeros(shape, options);
  if (tensor.has_value()) larger = update_slice(larger, tensor, std::vector<TensorLike>(shape.size(), 0));
  tensor = contiguous(std::exchange(larger, {}));
  // At once, so that of many tensors only one is ever there twice.
  eval({tensor});
}

}  // namespace tegula::llm
