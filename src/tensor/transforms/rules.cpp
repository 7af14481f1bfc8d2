#include "tensor/transforms/rules.h"

#include <algorithm>

#include "tegula/ops.h"
#include "tegula/transforms.h"
#include "tensor/apply.h"
#include "tensor/promotion.h"
#include "tensor/transforms/tape.h"

namespace tegula {
namespace tensor {
namespace {

using flat::Tensors;
using Rule = std::function<Tensors(const Backward&)>;

/// Its inputs are the arguments of a function, and then what the function made of them as constants. Its results are
/// the latter again.
class OwnRule : public Mark {
 public:
  OwnRule(std::string name, Rule rule) : name_(std::move(name)), rule_(std::move(rule)) {}

  static Tensors attach(std::string name, Rule rule, const Tensors& arguments, const Tensors& made) {
    Tensors results;
    for (const Tensor& x : made) results.push_back(weak_if(false, unfollowed(x)));
    Tape::record(std::make_shared<OwnRule>(std::move(name), std::move(rule)), joined(arguments, made), results);
    return results;
  }

  std::string name() const override { return name_; }

  Tensors vjp(const Backward& call) const override {
    const std::size_t count = call.inputs.size() - call.results.size();
    require(std::count(call.wanted.begin() + count, call.wanted.end(), true) == 0, name_,
            ": the function captures a tensor that is being differentiated; pass it as an argument");
    Tensors cotangents = rule_({part(call.inputs, 0, count),
                                call.results,
                                call.cotangents,
                                {call.wanted.begin(), call.wanted.begin() + count}});
    require(cotangents.size() == count, name_, ": the derivative gives ", cotangents.size(), " cotangents for ", count,
            " tensors");
    cotangents.resize(call.inputs.size());
    return cotangents;
  }

  Tensors batch(const Batch& call) const override {
    const std::size_t count = call.inputs.size() - call.example_results.size();
    Tensors made;
    for (std::size_t i = count; i < call.inputs.size(); ++i) made.push_back(batched(call, static_cast<int>(i)));
    std::vector<MappedAxis> axes(count + 2 * made.size(), 0);
    for (std::size_t i = 0; i < count; ++i) axes[i] = call.batched[i] ? MappedAxis(0) : std::nullopt;

    const auto batched_rule = [rule = rule_, axes, count, results = made.size()](const Backward& all) {
      const auto of_one = [&](const Tensors& one) {
        return rule({part(one, 0, count), part(one, count, results), part(one, count + results, results), all.wanted});
      };
      Tensors cotangents = flat::vmap(of_one, joined(joined(all.inputs, all.results), all.cotangents), axes,
                                      std::vector<MappedAxis>(count, 0));
      for (std::size_t i = 0; i < count; ++i) {
        if (!axes[i] && cotangents[i].has_value()) cotangents[i] = sum(cotangents[i], {.axis = 0});
      }
      return cotangents;
    };
    return attach(name_, batched_rule, part(call.inputs, 0, count), made);
  }

 private:
  std::string name_;
  Rule rule_;
};

/// The primitive of `call` again, on inputs and with results that have been given the batch.
Tensors apply_to_batch(const Batch& call, Tensor (*input)(const Batch&, int), Shape (*result)(std::int64_t, Shape)) {
  Tensors inputs;
  for (int i = 0; i < std::ssize(call.inputs); ++i) inputs.push_back(input(call, i));
  std::vector<graph::Type> types;
  types.reserve(call.example_results.size());
  for (const Tensor& x : call.example_results) types.push_back({x.dtype(), result(call.size, x.shape())});
  return apply(call.primitive, inputs, types);
}

Shape with_folded_batch(std::int64_t size, Shape shape) {
  shape.front() *= size;
  return shape;
}

}  // namespace

Tensors part(const Tensors& tensors, std::size_t start, std::size_t count) {
  return {tensors.begin() + start, tensors.begin() + start + count};
}

Tensors joined(Tensors first, const Tensors& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Tensor zeros_as(const Tensor& x, const Shape& shape) { return constant(0, x.dtype(), shape, x.node()->value->device); }

void accumulate(Tensor& sum, const Tensor& term) {
  if (term.has_value()) sum = sum.has_value() ? sum + term : term;
}

Tensor cotangent(const Backward& call, int result) {
  const Tensor& given = call.cotangents[result];
  return given.has_value() ? given : zeros_as(call.results[result], call.results[result].shape());
}

Shape with_batch(std::int64_t size, Shape shape) {
  shape.insert(shape.begin(), size);
  require_shape("vmap", shape);
  return shape;
}

Shape without_batch(const Shape& shape) { return {shape.begin() + 1, shape.end()}; }

Tensor move_axis(const Tensor& x, int from, int to) {
  std::vector<int> axes;
  for (int axis = 0; axis < x.ndim(); ++axis) {
    if (axis != from) axes.push_back(axis);
  }
  axes.insert(axes.begin() + to, from);
  return permute_dims(x, axes);
}

Tensor batched(const Batch& call, int input) {
  const Tensor& x = call.inputs[input];
  return call.batched[input] ? x : broadcast("vmap", x, with_batch(call.size, x.shape()));
}

Tensor folded(const Batch& call, int input) {
  return reshape(batched(call, input), with_folded_batch(call.size, call.example_inputs[input].shape()));
}

Tensor unfolded(const Batch& call, const Tensor& result) {
  Shape shape = result.shape();
  shape.front() /= call.size;
  return reshape(result, with_batch(call.size, shape));
}

Tensors batch_along_new_axis(const Batch& call) { return apply_to_batch(call, batched, with_batch); }

Tensors batch_along_first_axis(const Batch& call) {
  Tensors results = apply_to_batch(call, folded, with_folded_batch);
  for (Tensor& result : results) result = unfolded(call, result);
  return results;
}

Tensors batch_one_by_one(const Batch& call, const flat::Function& function) {
  std::vector<Tensors> parts(call.example_results.size());
  for (std::int64_t example = 0; example < call.size; ++example) {
    Tensors inputs = call.inputs;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (call.batched[i]) inputs[i] = squeeze(slice(inputs[i], 0, {example, example + 1}), 0);
    }
    const Tensors results = function(inputs);
    for (std::size_t i = 0; i < parts.size(); ++i) parts[i].push_back(results[i]);
  }
  Tensors results;
  for (const Tensors& examples : parts) results.push_back(stack(examples));
  return results;
}

Tensors with_vjp(std::string name, const Tensors& inputs, const flat::Function& function, Rule vjp) {
  if (!Tape::any()) return function(inputs);
  Tensors constants;
  for (const Tensor& x : inputs) constants.push_back(stop_gradient(x));
  return OwnRule::attach(std::move(name), std::move(vjp), inputs, function(constants));
}

}  // namespace tensor

flat::Tensors flat::custom_vjp(const Function& function, Derivative derivative, const Tensors& arguments,
                               std::string name) {
  const auto rule = [derivative = std::move(derivative)](const tensor::Backward& call) {
    Tensors cotangents;
    for (int i = 0; i < std::ssize(call.results); ++i) cotangents.push_back(tensor::cotangent(call, i));
    return derivative(call.inputs, call.results, cotangents);
  };
  return tensor::with_vjp(std::move(name), arguments, function, rule);
}

}  // namespace tegula
