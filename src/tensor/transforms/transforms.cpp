// Each transform runs its function once under a tape, and then walks the tape with the primitives' rules.
#include "tegula/transforms.h"

#include <algorithm>

#include "tegula/ops.h"
#include "tensor/apply.h"
#include "tensor/promotion.h"
#include "tensor/transforms/rules.h"
#include "tensor/transforms/walks.h"

namespace tegula::flat {

using namespace tensor;

namespace {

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

Tensors conformed(const char* name, const char* role, Tensors given, const Tensors& tensors) {
  require(given.size() == tensors.size(), name, ": ", tensors.size(), " tensors cannot have ", given.size(), ' ', role,
          's');
  for (std::size_t i = 0; i < given.size(); ++i) given[i] = tensor::conformed(name, role, given[i], tensors[i]);
  return given;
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
  return {run.results, push_forward(run, conformed("jvp", "tangent", tangents, primals))};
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
    examples[i] = stand_ins.emplace_back(stand_in({x.dtype(), without_batch(x.shape())}, x.node()->value->device));
  }
  require(!batches.empty(), "vmap: no tensor has an axis to map over");
  const std::int64_t size = batches.front().shape(0);

  Tape tape(Tape::Purpose::batch, stand_ins);
  Tensors results = function(examples);
  const Run run{stand_ins, results, tape.finish(results)};
  require(out_axes.size() == results.size(), "vmap: ", out_axes.size(), " out_axes do not suit ", results.size(),
          " tensors");
  const Tensors made = apply_to_batches(run, batches, size);
  for (std::size_t i = 0; i < results.size(); ++i) {
    require(out_axes[i] || !made[i].has_value(), "vmap: result ", i, " differs between examples, so it needs an axis");
    if (!out_axes[i] || !results[i].has_value()) continue;
    const Tensor all = made[i].has_value() ? made[i] : broadcast_to(results[i], with_batch(size, results[i].shape()));
    results[i] = move_axis(all, 0, resolve_axis("vmap: out_axes", *out_axes[i], all.ndim()));
  }
  return results;
}

}  // namespace tegula::flat
