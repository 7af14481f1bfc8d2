// The derivative of attention, by kernels of its own, and the higher ones by a composition.
#include "kernels/attention_gradient.h"

#include <limits>

#include "core/extent.h"
#include "kernels/schedule/attention_gradient.h"
#include "tegula/ops.h"
#include "tegula/transforms.h"
#include "tensor/apply.h"
#include "tensor/ops/attention.h"
#include "tensor/ops/launches.h"
#include "tensor/ops/parts.h"
#include "tensor/promotion.h"

namespace tegula::tensor {
namespace {

/// Attention made of other operators, which can be differentiated any number of times. It stores all the weights.
Tensor compose(const AttentionSettings& settings, const std::vector<Tensor>& inputs) {
  constexpr double minus_infinity = -std::numeric_limits<double>::infinity();
  const auto& [scale, window, softcap, has_mask, has_sinks, has_key_length, has_pages] = settings;
  const Tensor& q = inputs[0];
  const Dtype wide = widened(q.dtype());
  const std::int64_t batch = q.shape(0), heads = q.shape(1), queries = q.shape(2);
  const std::int64_t key_heads = inputs[1].shape(1), keys = inputs[1].shape(2);
  const Tensor length = has_key_length ? reshape(astype(inputs[settings.key_length_input()], int64), {batch, 1, 1, 1})
                                       : constant(keys, int64);
  const Tensor key = astype(positions({keys}), int64);
  const auto within_length = [&](const Tensor& x) { return where(expand_dims(key, 1) < length, astype(x, wide), 0); };
  // The queries of all the heads that share keys are the rows of one product.
  const auto by_group = [&](const Tensor& a, const Tensor& b) {
    const Tensor rows = reshape(a, {batch, key_heads, heads / key_heads * queries, a.shape(3)});
    return reshape(matmul(rows, b), {batch, heads, queries, b.shape(3)});
  };

  Tensor scores = by_group(astype(q, wide), matrix_transpose(within_length(inputs[1]))) * scale;
  if (softcap) scores = tanh(scores / *softcap) * *softcap;
  const Tensor ahead = key - (positions({queries, 1}) + length - queries);
  Tensor seen = key < length;
  if (window.left) seen = seen && ahead >= -*window.left;
  if (window.right) seen = seen && ahead <= *window.right;
  if (has_mask && inputs[mask_input].dtype() == bool_) seen = seen && inputs[mask_input];
  if (has_mask && inputs[mask_input].dtype() != bool_) {
    scores = scores + astype(inputs[mask_input], wide);
    seen = seen && inputs[mask_input] != minus_infinity;
  }
  scores = where(seen, scores, minus_infinity);

  const ReduceOptions rows{.axis = -1, .keepdims = true};
  const Tensor sinks = has_sinks ? reshape(astype(inputs[settings.sinks_input()], wide), {batch, heads, -1, 1})
                                 : constant(minus_infinity, wide);
  const Tensor top = stop_gradient(maximum(max(scores, rows), sinks));
  const Tensor base = where(top == minus_infinity, 0, top);
  const Tensor weights = exp(scores - base);
  const Tensor total = sum(weights, rows);
  const Tensor out = by_group(weights / where(total == 0, 1, total + exp(sinks - base)), within_length(inputs[2]));
  return astype(swapaxes(where(total == 0, 0, out), 1, 2), q.dtype());
}

/// Adds the launches that copy `parts` side by side, along their last axis, and leave `spare_rows` below.
lang::Operand join(const std::vector<graph::Use>& parts, int spare_rows, graph::Scheduler& scheduler) {
  Shape shape = parts.front().layout.shape;
  shape[2] += spare_rows;
  shape.back() = 0;
  for (const graph::Use& part : parts) shape.back() += part.layout.shape.back();
  const int joined = scheduler.add_scratch({scheduler.type(parts.front().value).dtype, shape});
  std::int64_t first = 0;
  for (const graph::Use& part : parts) {
    scheduler.add(scheduler.write(part, {joined, Layout::of(part.layout.shape, row_major_strides(shape), first)}));
    first += part.layout.shape.back();
  }
  return scheduler.operand(scheduler.whole(joined));
}

/// Adds the launch of `kernels::find_centres`.
lang::Operand find_centres(const kernels::Attention& problem, const std::optional<lang::Operand>& joined,
                           graph::Scheduler& scheduler) {
  Launches launches(scheduler);
  const Shape shape = kernels::centres_shape(problem);
  const auto last_row = [&](const Strides& strides) {
    return Layout::of(shape, {strides[0], strides[1], 1}, problem.keys.count * shape[2]);
  };
  const lang::Operand centres = joined ? launches.input({joined->slot, last_row(row_major_strides(joined->shape))})
                                       : launches.scratch(problem.q.dtype, shape);
  launches.add("attention_find_centres", [&] { return kernels::find_centres(problem, centres); });
  return centres;
}

/// Adds the launches that lead to the flags of `kernels::flag_far_heads`.
lang::Operand find_far_heads(const kernels::Attention& problem, graph::Scheduler& scheduler) {
  Launches launches(scheduler);
  const lang::Operand offsets = launches.scratch(float32, kernels::offsets_shape(problem));
  launches.add("attention_measure_offsets", [&] { return kernels::measure_offsets(problem, offsets); });
  const lang::Operand flags = launches.scratch(int32, {offsets.shape[0], offsets.shape[1]});
  launches.add("attention_flag_far_heads", [&] { return kernels::flag_far_heads(problem, offsets, flags); });
  return flags;
}

/// What every kernel of the derivative reads.
std::vector<lang::Operand> shared_reads(const kernels::AttentionGradient& problem) {
  const kernels::Attention& forward = problem.forward;
  std::vector reads =
      problem.joined_queries ? std::vector{*problem.joined_queries} : std::vector{forward.q, problem.d_out};
  reads.push_back(problem.joined_keys.value_or(problem.k));
  if (!problem.joined_keys) reads.push_back(problem.v);
  if (!problem.joined_keys && problem.centres) reads.push_back(*problem.centres);
  return with_options(std::move(reads), forward);
}

/// The cotangents of those `inputs` of `function` that are `varied`.
std::vector<Tensor> pull_back(const flat::Function& function, const std::vector<Tensor>& inputs,
                              const std::vector<int>& varied, const std::vector<Tensor>& cotangents) {
  std::vector<Tensor> primals;
  primals.reserve(varied.size());
  for (const int place : varied) primals.push_back(inputs[place]);
  const auto of_varied = [&](const std::vector<Tensor>& given) {
    std::vector<Tensor> all = inputs;
    for (std::size_t i = 0; i < varied.size(); ++i) all[varied[i]] = given[i];
    return function(all);
  };
  return flat::vjp(of_varied, primals).second(cotangents);
}

class AttentionGradient : public graph::Primitive {
 public:
  explicit AttentionGradient(const AttentionSettings& settings) : settings_(settings) {}

  std::string name() const override { return "attention_gradient"; }
  std::string parameters() const override { return settings_.to_string(); }

  void schedule(const graph::Op& op, graph::Scheduler& scheduler) const override {
    const kernels::Attention forward = settings_.bind(op, op.inputs.end()[-2], scheduler);
    const Shape& q = forward.q.shape;
    const auto whole = [&](int value) { return scheduler.operand(scheduler.whole(value)); };
    const int statistics = scheduler.add_scratch({widened(forward.q.dtype), kernels::statistics_shape(forward)});
    const graph::Use d_out = heads_first(op.inputs.back());
    kernels::AttentionGradient problem{forward, scheduler.operand(op.inputs[1]), scheduler.operand(op.inputs[2]),
                                       scheduler.operand(d_out), whole(statistics)};
    // In half precision the sums have digits to spare, and it is `out` and the operands of products that lack them.
    const bool is_centred = !is_half(forward.q.dtype);
    // Each kernel binds up to three more, and those for the queries the sinks too.
    const int spare_bindings = scheduler.bindings_left(shared_reads(problem)) - 3 - settings_.has_sinks - is_centred;
    if (spare_bindings < 0) {
      problem.joined_queries = join({op.inputs[0], d_out, heads_first(op.inputs.end()[-2])}, 0, scheduler);
      problem.joined_keys = join({op.inputs[1], op.inputs[2]}, is_centred, scheduler);
    }
    if (is_centred) problem.centres = find_centres(forward, problem.joined_keys, scheduler);
    const bool measures = !is_centred && spare_bindings > 0 && kernels::measuring_pays(forward, scheduler.target());
    const std::optional far = measures ? std::optional(find_far_heads(forward, scheduler)) : std::nullopt;
    const double pairs = count_pairs(forward);
    // `terms` are the multiplications for each pair, and `further` is what only some of the kernels read.
    const auto launch = [&](const char* name, std::vector<int> writes, const std::vector<lang::Operand>& further,
                            std::int64_t terms, std::function<Grid()> kernel) {
      graph::Step step{.writes = std::move(writes), .flops = 2 * pairs * terms};
      step.note_reads(shared_reads(problem));
      step.note_reads(further);
      step.set_kernel(name, std::move(kernel));
      scheduler.add(std::move(step));
    };
    const std::int64_t both_dims = q[3] + forward.keys.value_dim;
    const auto is_needed = [&](int result) { return scheduler.facts(op.results[result]).stored; };

    std::vector first_reads{problem.joined_queries.value_or(forward.out)};
    if (forward.sinks) first_reads.push_back(*forward.sinks);
    if (far) first_reads.push_back(*far);
    const lang::Operand d_q = heads_first(whole(op.results[0]));
    if (far) {
      launch("attention_query_gradient", {op.results[0], statistics}, first_reads, both_dims + q[3],
             [=] { return kernels::query_gradient(problem, false, far, d_q); });
    }
    launch("attention_corrected_query_gradient", {op.results[0], statistics}, first_reads,
           far ? 0 : both_dims + 2 * q[3], [=] { return kernels::query_gradient(problem, true, far, d_q); });
    if (forward.sinks) {
      const Strides& strides = problem.statistics.strides;
      const Layout slopes =
          Layout::of({1, q[0], q[1], q[2]}, {0, strides[0], strides[1], 1}, kernels::sink_slope * strides[2]);
      add_up(scheduler.operand({statistics, slopes}), op.results.back(), scheduler);
    }
    if (has_mask_result(op.results.size()) && is_needed(mask_input)) {
      launch("attention_mask_gradient", {op.results[mask_input]}, {problem.statistics}, both_dims,
             [problem, d_mask = whole(op.results[mask_input])] { return kernels::mask_gradient(problem, d_mask); });
    }
    for (const auto made : kernels::key_gradient_launches(forward, {is_needed(1), is_needed(2)}, scheduler.target())) {
      const std::int64_t splits = kernels::key_gradient_blocking(forward, made, scheduler.target()).splits;
      std::vector<int> writes;
      const auto parts_if = [&](bool is_made, int result) -> std::optional<lang::Operand> {
        if (!is_made) return {};
        lang::Operand parts = parts_of(op.results[result], splits, scheduler);
        writes.push_back(parts.slot);
        return parts;
      };
      const std::optional d_k = parts_if(made.keys, 1), d_v = parts_if(made.values, 2);
      const auto seen = [](const std::optional<lang::Operand>& x) { return x ? std::optional(heads_first(*x)) : x; };
      launch(made.keys ? "attention_key_gradient" : "attention_value_gradient", writes, {problem.statistics},
             q[3] + made.keys * both_dims + made.values * forward.keys.value_dim,
             [=] { return kernels::key_gradient(problem, seen(d_k), seen(d_v)); });
      if (d_k) add_up(*d_k, op.results[1], scheduler);
      if (d_v) add_up(*d_v, op.results[2], scheduler);
    }
  }

  // The result of attention follows from the other inputs, so its share goes to them.
  std::vector<Tensor> vjp(const Backward& call) const override {
    const auto gradients = [&](std::vector<Tensor> inputs) {
      const auto attend = [&](const std::vector<Tensor>& x) { return std::vector{compose(settings_, x)}; };
      std::vector<int> places = kernels::axis_range(0, mask_input + has_mask_result(call.results.size()));
      if (settings_.has_sinks) {
        Tensor& sinks = inputs[places.emplace_back(settings_.sinks_input())];
        sinks = broadcast_to(expand_dims(astype(sinks, call.results.back().dtype()), 2), call.results.back().shape());
      }
      std::vector<Tensor> found = pull_back(attend, inputs, places, {inputs.back()});
      for (int i = 0; i < mask_input; ++i) found[i] = swapaxes(found[i], 1, 2);
      return found;
    };
    std::vector<int> varied;
    for (int i = 0; i < std::ssize(call.inputs); ++i) {
      if (call.wanted[i] && i != settings_.input_count()) varied.push_back(i);
    }
    std::vector<Tensor> cotangents(call.inputs.size());
    const std::vector<Tensor> found = pull_back(gradients, call.inputs, varied, call.cotangents);
    for (std::size_t i = 0; i < varied.size(); ++i) cotangents[varied[i]] = found[i];
    return cotangents;
  }

  std::vector<Tensor> batch(const Batch& call) const override {
    const bool with_mask = has_mask_result(call.example_results.size());
    std::vector<Tensor> results = attention_gradient(settings_, settings_.fold(call, !with_mask), with_mask);
    for (Tensor& result : results) {
      Shape shape = with_batch(call.size, result.shape());
      shape[1] /= call.size;
      result = reshape(result, shape);
    }
    if (with_mask && call.example_results[mask_input].shape(0) == 1) {
      results[mask_input] = sum(results[mask_input], {.axis = 1, .keepdims = true});
    }
    return results;
  }

 private:
  bool has_mask_result(std::size_t results) const { return results - settings_.has_sinks > mask_input; }

  AttentionSettings settings_;
};

}  // namespace

std::vector<Tensor> attention_gradient(const AttentionSettings& settings, const std::vector<Tensor>& inputs,
                                       bool with_mask) {
  std::vector types{heads_last(inputs[0]), heads_last(inputs[1]), heads_last(inputs[2])};
  if (with_mask) types.push_back({inputs[mask_input].dtype(), inputs[mask_input].shape()});
  if (settings.has_sinks) {
    const Tensor& q = inputs[0];
    types.push_back({widened(q.dtype()), {q.shape(0), q.shape(1), q.shape(2)}});
  }
  return apply(std::make_shared<AttentionGradient>(settings), inputs, types);
}

}  // namespace tegula::tensor
