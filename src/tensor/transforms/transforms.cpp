// Each transform runs its function once under a tape, and then walks the tape with the primitives' rules.
#include "tegula/transforms.h"

#include <algorithm>
#include <ranges>
#include <unordered_map>

#include "tegula/ops.h"
#include "tensor/promotion.h"
#include "tensor/tracing.h"
#include "tensor/transforms/rules.h"
#include "tensor/views.h"

namespace tegula::flat {

using namespace tensor;

namespace {

/// One call of a function.
struct Run {
  Tensors arguments;
  Tensors results;
  std::vector<Tape::Entry> entries;
};

/// A run for a pullback to use later. None of its memory is lent to another library meanwhile.
struct SavedRun : Run {
  explicit SavedRun(Run run) : Run(std::move(run)) { count(1); }
  SavedRun(const SavedRun&) = delete;
  SavedRun& operator=(const SavedRun&) = delete;
  ~SavedRun() { count(-1); }

  void count(int change) const noexcept {
    for (const Tape::Entry& entry : entries) {
      for (const Tensors* tensors : {&entry.inputs, &entry.results}) {
        for (const Tensor& x : *tensors) std::atomic_ref(x.node()->value->savers) += change;
      }
    }
  }
};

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

/// `given` as the tangent or cotangent of `x`.
Tensor conformed(const std::string& name, const char* role, const Tensor& given, const Tensor& x) {
  if (!given.has_value() || !is_floating(x.dtype())) return {};
  require(given.shape() == x.shape(), name, ": a tensor of shape ", x.shape(), " cannot have a ", role, " of shape ",
          given.shape());
  return astype(given, x.dtype());
}

Tensors conformed(const char* name, const char* role, Tensors given, const Tensors& tensors) {
  require(given.size() == tensors.size(), name, ": ", tensors.size(), " tensors cannot have ", given.size(), ' ', role,
          's');
  for (std::size_t i = 0; i < given.size(); ++i) given[i] = conformed(name, role, given[i], tensors[i]);
  return given;
}

Run differentiate(const char* name, const Function& function, const Tensors& primals) {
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

/// Has the shape and dtype of one example of `x`, and no values.
Tensor stand_in(const Tensor& x) {
  const Shape shape(x.shape().begin() + 1, x.shape().end());
  const graph::Value value{
      .type = {x.dtype(), shape}, .device = x.node()->value->device, .trace = TraceScope::current(), .symbolic = true};
  return make_tensor(std::make_shared<graph::Value>(value), Layout::row_major(shape));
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

std::pair<Tensors, Function> vjp(const Function& function, const Tensors& primals) {
  // The pullback is called later, when another library may have changed the memory that it shares.
  const auto as_of_now = [](Tensor& x) {
    if (x.node()->value->is_shared()) x = copy(x);
  };
  Tensors kept = primals;
  std::ranges::for_each(kept, as_of_now);
  Run made = differentiate("vjp", function, kept);
  for (Tape::Entry& entry : made.entries) {
    for (std::size_t i = 0; i < entry.inputs.size(); ++i) {
      if (!entry.followed[i]) as_of_now(entry.inputs[i]);
    }
  }
  const auto run = std::make_shared<const SavedRun>(std::move(made));
  return {run->results, [run](const Tensors& cotangents) {
            return pull_back(*run, conformed("vjp", "cotangent", cotangents, run->results));
          }};
}

std::pair<Tensors, Tensors> value_and_grad(const Function& function, const Tensors& primals) {
  const Run run = differentiate("grad", function, primals);
  require(!run.results.empty(), "grad: the function must give a tensor");
  const Tensor& value = run.results.front();
  require(value.size() == 1 && is_floating(value.dtype()), "grad: the function must give one float, not ",
          value.dtype(), value.shape());
  return {run.results, pull_back(run, {constant(1, value.dtype(), value.shape(), value.node()->value->device)})};
}

std::pair<Tensors, Tensors> jvp(const Function& function, const Tensors& primals, const Tensors& tangents) {
  const Run run = differentiate("jvp", function, primals);
  Counterparts known;
  known.set(run.arguments, conformed("jvp", "tangent", tangents, primals));
  for (const Tape::Entry& entry : run.entries) {
    const Forward call{entry.inputs, entry.results, known.of(entry.inputs)};
    if (!holds_any(call.tangents)) continue;
    const Tensors own = entry.primitive->jvp(call);
    known.set(entry.results, own.empty() ? jvp_from_vjp(entry, call.tangents) : own);
  }
  return {run.results, or_zeros(known.of(run.results), run.results)};
}

Tensors vmap(const Function& function, const Tensors& arguments, const std::vector<MappedAxis>& in_axes,
             const std::vector<MappedAxis>& out_axes) {
  require(in_axes.size() == arguments.size(), "vmap: ", in_axes.size(), " in_axes do not suit ", arguments.size(),
          " tensors");
  Tensors examples = arguments, stand_ins, batches;
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    if (!in_axes[i] || !arguments[i].has_value()) continue;
    const int axis = resolve_axis("vmap: in_axes", *in_axes[i], arguments[i].ndim());
    const Tensor& x = batches.emplace_back(move_axis(weak_if(false, arguments[i]), axis, 0));
    require(x.shape(0) == batches.front().shape(0), "vmap: the mapped axes have extents ", batches.front().shape(0),
            " and ", x.shape(0));
    examples[i] = stand_ins.emplace_back(stand_in(x));
  }
  require(!batches.empty(), "vmap: no tensor has an axis to map over");
  const std::int64_t size = batches.front().shape(0);

  Tape tape(Tape::Purpose::batch, stand_ins);
  Tensors results = function(examples);
  const std::vector<Tape::Entry> entries = tape.finish(results);
  require(out_axes.size() == results.size(), "vmap: ", out_axes.size(), " out_axes do not suit ", results.size(),
          " tensors");
  Counterparts known;
  known.set(stand_ins, batches);
  for (const Tape::Entry& entry : entries) known.set(entry.results, batch_entry(entry, known.of(entry.inputs), size));

  const Tensors made = known.of(results);
  for (std::size_t i = 0; i < results.size(); ++i) {
    require(out_axes[i] || !made[i].has_value(), "vmap: result ", i, " differs between examples, so it needs an axis");
    if (!out_axes[i] || !results[i].has_value()) continue;
    const Tensor all = made[i].has_value() ? made[i] : broadcast_to(results[i], with_batch(size, results[i].shape()));
    results[i] = move_axis(all, 0, resolve_axis("vmap: out_axes", *out_axes[i], all.ndim()));
  }
  return results;
}

}  // namespace tegula::flat
