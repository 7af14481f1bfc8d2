#include "tensor/transforms/walks.h"

#include <algorithm>
#include <ranges>
#include <unordered_map>

#include "tegula/ops.h"
#include "tensor/promotion.h"
#include "tensor/tracing.h"
#include "tensor/transforms/rules.h"
#include "tensor/views.h"

namespace tegula::tensor {
namespace {

/// What a walk has made of the tensors of a run. It holds nothing for the others.
class Counterparts {
 public:
  void set(const Tensors& originals, const Tensors& made) {
    for (std::size_t i = 0; i < originals.size(); ++i) made_[originals[i].node().get()] = made[i];
  }

  Tensors of(const Tensors& originals) const {
    Tensors made;
    for (const Tensor& x : originals) {
      const auto found = x.has_value() ? made_.find(x.node().get()) : made_.end();
      made.push_back(found == made_.end() ? Tensor() : found->second);
    }
    return made;
  }

 private:
  std::unordered_map<const graph::Node*, Tensor> made_;
};

bool holds_any(const Tensors& tensors) { return std::ranges::any_of(tensors, &Tensor::has_value); }

Tensors or_zeros(Tensors tensors, const Tensors& like) {
  for (std::size_t i = 0; i < like.size(); ++i) {
    if (!tensors[i].has_value()) tensors[i] = zeros_as(like[i], like[i].shape());
  }
  return tensors;
}

/// A `vjp` is linear in its cotangents, and the `vjp` of that, at any point, is the `jvp`.
Tensors jvp_from_vjp(const Tape::Entry& entry, const Tensors& tangents) {
  const auto is_float = [](const Tensor& x) { return is_floating(x.dtype()); };
  const auto by_result = [&](const Tensors& of_floats) {
    Tensors all;
    auto next = of_floats.begin();
    for (const Tensor& result : entry.results) all.push_back(is_float(result) ? *next++ : Tensor());
    return all;
  };
  const auto linear = [&](const Tensors& cotangents) {
    Backward call{entry.inputs, entry.results, by_result(cotangents)};
    for (const Tensor& tangent : tangents) call.wanted.push_back(tangent.has_value());
    return or_zeros(entry.primitive->vjp(call), entry.inputs);
  };
  Tensors origin;
  for (const Tensor& x : entry.results | std::views::filter(is_float)) origin.push_back(zeros_as(x, x.shape()));
  const Run run = differentiate("jvp", linear, origin);
  Tensors seeds = tangents;
  for (std::size_t i = 0; i < seeds.size(); ++i) seeds[i] = conformed("jvp", "tangent", seeds[i], run.results[i]);
  return by_result(pull_back(run, seeds));
}

Tensors batch_entry(const Tape::Entry& entry, Tensors inputs, std::int64_t size) {
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!entry.followed[i]) inputs[i] = entry.inputs[i];
  }
  if (size > 0) {
    return entry.primitive->batch({entry.primitive, inputs, entry.followed, size, entry.inputs, entry.results});
  }
  Tensors results;
  for (const Tensor& x : entry.results) results.push_back(zeros_as(x, with_batch(0, x.shape())));
  return results;
}

}  // namespace

Run differentiate(const char* name, const flat::Function& function, const Tensors& primals) {
  require(!primals.empty(), name, ": there is no tensor to differentiate by");
  Run run;
  for (const Tensor& x : primals) {
    require(is_floating(x.dtype()), name, ": cannot differentiate by ", x.dtype(), x.shape(), ", only by floats");
    // A view of its own tells an argument from the same tensor elsewhere.
    run.arguments.push_back(slice(weak_if(false, x), std::vector<Slice>{}));
  }
  Tape tape(Tape::Purpose::derivative, run.arguments);
  run.results = function(run.arguments);
  run.entries = tape.finish(run.results);
  return run;
}

Tensors pull_back(const Run& run, const Tensors& cotangents) {
  std::unordered_map<const graph::Node*, CotangentSum> sums;
  const auto sum_for = [&](const Tensor& x) { return &sums.try_emplace(x.node().get(), x.shape()).first->second; };
  const auto take_totals = [&](const Tensors& tensors) {
    Tensors totals;
    for (const Tensor& x : tensors) {
      auto found = sums.extract(x.node().get());
      totals.push_back(found ? std::move(found.mapped()).total() : Tensor());
    }
    return totals;
  };

  for (std::size_t i = 0; i < cotangents.size(); ++i) sum_for(run.results[i])->add(cotangents[i]);
  for (const auto& [primitive, inputs, results, followed] : run.entries | std::views::reverse) {
    const Backward call{inputs, results, take_totals(results), followed};
    if (!holds_any(call.cotangents)) continue;
    if (const auto* selection = dynamic_cast<const Selection*>(primitive.get())) {
      sum_for(inputs[0])->add(call.cotangents[0], selection->layout());
      continue;
    }
    const Tensors terms = primitive->vjp(call);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (followed[i]) sum_for(inputs[i])->add(conformed(primitive->name(), "cotangent", terms.at(i), inputs[i]));
    }
  }
  return or_zeros(take_totals(run.arguments), run.arguments);
}

Tensors push_forward(const Run& run, const Tensors& tangents) {
  Counterparts known;
  known.set(run.arguments, tangents);
  for (const Tape::Entry& entry : run.entries) {
    const Forward call{entry.inputs, entry.results, known.of(entry.inputs)};
    if (!holds_any(call.tangents)) continue;
    const Tensors own = entry.primitive->jvp(call);
    known.set(entry.results, own.empty() ? jvp_from_vjp(entry, call.tangents) : own);
  }
  return or_zeros(known.of(run.results), run.results);
}

Tensors apply_to_batches(const Run& run, const Tensors& batches, std::int64_t size) {
  Counterparts known;
  known.set(run.arguments, batches);
  for (const Tape::Entry& entry : run.entries)
    known.set(entry.results, batch_entry(entry, known.of(entry.inputs), size));
  return known.of(run.results);
}

Tensor conformed(const std::string& name, const char* role, const Tensor& given, const Tensor& x) {
  if (!given.has_value() || !is_floating(x.dtype())) return {};
  require(given.shape() == x.shape(), name, ": a tensor of shape ", x.shape(), " cannot have a ", role, " of shape ",
          given.shape());
  return astype(given, x.dtype());
}

Tensor stand_in(const graph::Type& type, const std::optional<Device>& device) {
  const graph::Value value{.type = type, .device = device, .trace = TraceScope::current(), .symbolic = true};
  return make_tensor(std::make_shared<graph::Value>(value), Layout::row_major(type.shape));
}

}  // namespace tegula::tensor
