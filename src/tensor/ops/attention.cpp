#include "tensor/ops/attention.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "tegula/ops.h"
#include "tensor/apply.h"
#include "tensor/promotion.h"
#include "tensor/transforms/rules.h"

namespace tegula::tensor {

double count_pairs(const kernels::Attention& problem) {
  const Shape& q = problem.q.shape;
  const std::int64_t keys = problem.keys.count;
  const auto side = [&](std::optional<std::int64_t> limit) { return std::min(limit.value_or(INT64_MAX), keys + q[2]); };
  double pairs = 0;
  for (std::int64_t aligned = keys - q[2]; aligned < keys; ++aligned) {
    const std::int64_t first = std::max<std::int64_t>(aligned - side(problem.left), 0);
    pairs += std::max<std::int64_t>(std::min(aligned + side(problem.right) + 1, keys) - first, 0);
  }
  return pairs * q[0] * q[1];
}

lang::Operand heads_first(lang::Operand x) {
  std::swap(x.shape.end()[-3], x.shape.end()[-2]);
  std::swap(x.strides.end()[-3], x.strides.end()[-2]);
  return x;
}

graph::Use heads_first(graph::Use x) {
  std::swap(x.layout.shape[1], x.layout.shape[2]);
  std::swap(x.layout.strides[1], x.layout.strides[2]);
  return x;
}

graph::Type heads_last(const Tensor& x) { return {x.dtype(), {x.shape(0), x.shape(2), x.shape(1), x.shape(3)}}; }

std::vector<lang::Operand> with_options(std::vector<lang::Operand> operands, const kernels::Attention& problem) {
  for (const kernels::ScoreFunction& function : problem.score_functions) {
    if (function.operand) operands.push_back(*function.operand);
  }
  if (problem.key_length) operands.push_back(*problem.key_length);
  return operands;
}

std::string AttentionSettings::to_string() const {
  return str("scale=", scale, window.left ? str(", left=", *window.left) : "",
             window.right ? str(", right=", *window.right) : "", softcap ? str(", softcap=", *softcap) : "",
             has_sinks ? ", sinks" : "", has_pages ? ", paged" : "", '\n', std::bit_cast<std::uint64_t>(scale), ' ',
             std::bit_cast<std::uint64_t>(softcap.value_or(0)));
}

kernels::Attention AttentionSettings::bind(const graph::Op& op, const graph::Use& out,
                                           const graph::Scheduler& scheduler) const {
  const auto input = [&](int place) { return scheduler.operand(op.inputs[place]); };
  kernels::Attention problem{input(0),
                             has_pages ? kernels::paged_keys(input(1), input(2), input(input_count() - 1))
                                       : kernels::strided_keys(input(1), input(2)),
                             scheduler.operand(heads_first(out))};
  if (softcap) problem.score_functions.push_back(kernels::soft_cap(*softcap));
  if (has_mask) {
    graph::Use mask = op.inputs[mask_input];
    mask.layout.shape = {problem.q.shape[0], problem.q.shape[1], problem.q.shape[2], problem.keys.count};
    problem.score_functions.push_back(kernels::score_mask(scheduler.operand(mask)));
  }
  if (has_sinks) problem.sinks = input(sinks_input());
  if (has_key_length) problem.key_length = input(key_length_input());
  problem.scale = scale;
  problem.left = window.left;
  problem.right = window.right;
  return problem;
}

std::vector<Tensor> AttentionSettings::fold(const Batch& call, bool may_share_mask) const {
  std::vector<Tensor> inputs;
  for (int i = 0; i < std::ssize(call.inputs); ++i) {
    const bool is_shared = has_mask && i == mask_input && call.example_inputs[i].shape(0) == 1;
    if (!is_shared) {
      inputs.push_back(folded(call, i));
    } else if (may_share_mask && !call.batched[i]) {
      inputs.push_back(call.inputs[i]);
    } else {
      Shape shape = batched(call, i).shape();
      shape[1] = call.example_inputs[0].shape(0);
      inputs.push_back(
          reshape(broadcast_to(batched(call, i), shape), {shape[0] * shape[1], shape[2], shape[3], shape[4]}));
    }
  }
  return inputs;
}

}  // namespace tegula::tensor

namespace tegula {

using namespace tensor;

namespace {

constexpr std::int64_t max_head_size = 576;

/// Its result is [batch, queries, heads, value_dim].
class Attention : public graph::Primitive {
 public:
  explicit Attention(const AttentionSettings& settings) : settings_(settings) {}

  std::string name() const override { return "attention"; }
  std::string parameters() const override { return settings_.to_string(); }

  static Tensor of(const AttentionSettings& settings, const std::vector<Tensor>& inputs) {
    graph::Type type = heads_last(inputs[0]);
    type.shape.back() = inputs[2].shape(3);
    return apply(std::make_shared<Attention>(settings), inputs, {type}).front();
  }

  void schedule(const graph::Op& op, graph::Scheduler& scheduler) const override {
    kernels::Attention problem = settings_.bind(op, scheduler.whole(op.results.front()), scheduler);
    graph::Step step{.writes = op.results,
                     .flops = 2 * count_pairs(problem) * (problem.q.shape[3] + problem.keys.value_dim)};
    if (const auto shape = kernels::partial_attention_shape(problem, scheduler.target())) {
      step.writes = {scheduler.add_scratch({widened(problem.q.dtype), *shape})};
      problem.partial = scheduler.operand(scheduler.whole(step.writes.front()));
    }
    step.note_reads(with_options({problem.q}, problem));
    step.note_reads(problem.keys.operands);
    if (problem.sinks && !problem.partial) step.note_reads({*problem.sinks});
    step.set_kernel(name(), [problem] { return kernels::attention(problem); });
    scheduler.add(std::move(step));
    if (!problem.partial) return;

    graph::Step merge{.writes = op.results};
    merge.note_reads({*problem.partial});
    if (problem.sinks) merge.note_reads({*problem.sinks});
    merge.set_kernel("merge_attention", [problem] { return kernels::merge_attention(problem); });
    scheduler.add(std::move(merge));
  }

  std::vector<Tensor> vjp(const Backward& call) const override {
    if (settings_.has_pages) return Primitive::vjp(call);
    if (call.results.front().size() == 0) return std::vector<Tensor>(call.inputs.size());
    std::vector<Tensor> inputs = call.inputs;
    inputs.insert(inputs.end(), {call.results.front(), cotangent(call)});
    const bool wants_mask = settings_.has_mask && call.wanted[mask_input];
    const bool with_mask = wants_mask && inputs[mask_input].shape(3) > 1;
    const std::vector<Tensor> found = attention_gradient(settings_, inputs, with_mask);
    std::vector<Tensor> cotangents(call.inputs.size());
    for (int i = 0; i < mask_input; ++i) cotangents[i] = swapaxes(found[i], 1, 2);
    if (with_mask) cotangents[mask_input] = found[mask_input];
    if (!settings_.has_sinks) return cotangents;

    const auto summed_for = [&](int input, Tensor slopes) {
      for (int axis = 0; axis < slopes.ndim(); ++axis) {
        if (inputs[input].shape(axis) == 1) slopes = sum(slopes, {.axis = axis, .keepdims = true});
      }
      return astype(slopes, inputs[input].dtype());
    };
    cotangents[settings_.sinks_input()] = summed_for(settings_.sinks_input(), sum(found.back(), {.axis = 2}));
    // Raising all of a query's scores alike only lowers its sink.
    if (wants_mask && !with_mask) cotangents[mask_input] = summed_for(mask_input, -expand_dims(found.back(), 3));
    return cotangents;
  }

  std::vector<Tensor> batch(const Batch& call) const override {
    if (settings_.has_pages) {
      return batch_one_by_one(call,
                              [&](const std::vector<Tensor>& inputs) { return std::vector{of(settings_, inputs)}; });
    }
    return {unfolded(call, of(settings_, settings_.fold(call, true)))};
  }

 private:
  AttentionSettings settings_;
};

void require_shapes(const Tensor& q, const Tensor& k, const Tensor& v, const std::optional<Tensor>& table) {
  const auto demand = [&](bool condition, const std::string& problem) {
    require(condition, "attention: ", problem, "; q is ", q.shape(), ", k is ", k.shape(), " and v is ", v.shape());
  };
  demand(q.ndim() == 4 && k.ndim() == 4 && v.ndim() == 4, "each needs the axes [batch, heads, length, dim]");
  demand((table ? *table : k).shape(0) == q.shape(0) && v.shape(0) == k.shape(0), "the batch sizes differ");
  demand(k.shape(1) == v.shape(1) && k.shape(2) == v.shape(2), "k and v differ in their heads or their length");
  demand(k.shape(3) == q.shape(3) && q.shape(3) > 0, "q and k need one dim, of at least 1");
  demand(k.shape(1) > 0 ? q.shape(1) % k.shape(1) == 0 : q.shape(1) == 0,
         str(q.shape(1), " query heads cannot share ", k.shape(1), " key heads"));
  if (std::max(q.shape(3), v.shape(3)) > max_head_size) {
    fail(ErrorCode::unsupported, "attention: dim ", std::max(q.shape(3), v.shape(3)), " is more than ", max_head_size);
  }
}

Tensor attend(const Tensor& q, const Tensor& k, const Tensor& v, const std::optional<Tensor>& table,
              const AttentionOptions& options) {
  require_shapes(q, k, v, table);
  const std::int64_t keys = k.shape(2) * (table ? table->shape(1) : 1);
  for (const Tensor& x : {q, k, v}) require(is_floating(x.dtype()), "attention: needs floats, not ", x.dtype());
  // The weights are rounded to the dtype of the operands, which FP8 is too coarse for.
  std::vector<Tensor> inputs = meet("attention", Domain::floats, {is_float8(q.dtype()) ? astype(q, float32) : q, k, v});
  if (const std::optional<Tensor>& mask = options.mask) {
    require(!is_integer(mask->dtype()), "attention: the mask must be bools or floats, not ", mask->dtype());
    broadcast("attention: the mask", *mask, {q.shape(0), q.shape(1), q.shape(2), keys});
    inputs.push_back(broadcast_to(*mask, broadcast_shapes(mask->shape(), {1, 1, 1, 1})));
  }
  if (const std::optional<Tensor>& sinks = options.sinks) {
    require(is_floating(sinks->dtype()), "attention: sinks must be floats, not ", sinks->dtype());
    inputs.push_back(broadcast("attention: sinks", *sinks, {q.shape(0), q.shape(1)}));
  }
  if (const std::optional<Tensor>& length = options.key_length) {
    require(is_integer(length->dtype()), "attention: key_length must be integers, not ", length->dtype());
    inputs.push_back(broadcast("attention: key_length", *length, {q.shape(0)}));
  }
  if (table) inputs.push_back(*table);
  AttentionWindow window = options.window;
  for (const std::int64_t side : {window.left.value_or(0), window.right.value_or(0)}) {
    require(side >= 0, "attention: a window cannot have a side of ", side);
  }
  if (options.causal) window.right = 0;
  if (const std::optional<double> cap = options.softcap) {
    require(*cap >= 1e-30 && *cap <= 1e30, "attention: softcap must lie between 1e-30 and 1e30, not ", *cap);
  }

  if (keys == 0) {
    return constant(0, q.dtype(), {q.shape(0), q.shape(1), q.shape(2), v.shape(3)}, common_device("attention", inputs));
  }
  const double scale = options.scale.value_or(1 / std::sqrt(static_cast<double>(q.shape(3))));
  const AttentionSettings settings{scale,
                                   window,
                                   options.softcap,
                                   options.mask.has_value(),
                                   options.sinks.has_value(),
                                   options.key_length.has_value(),
                                   table.has_value()};
  return astype(swapaxes(Attention::of(settings, inputs), 1, 2), q.dtype());
}

}  // namespace

Tensor attention(const Tensor& q, const Tensor& k, const Tensor& v, const AttentionOptions& options) {
  return attend(q, k, v, {}, options);
}

Tensor tensor::paged_attention(const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& table,
                               const AttentionOptions& options) {
  require(table.ndim() == 2 && is_integer(table.dtype()),
          "attention: the page table must be [batch, pages] integers, not ", table.shape(), " of ", table.dtype());
  return attend(q, k, v, table, options);
}

}  // namespace tegula
