#include "kernels/attention.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "core/extent.h"
#include "kernels/attention_gradient.h"
#include "tegula/ops.h"
#include "tegula/transforms.h"
#include "tensor/apply.h"
#include "tensor/parts.h"
#include "tensor/promotion.h"
#include "tensor/rules.h"

namespace tegula {

using namespace tensor;

namespace {

constexpr std::int64_t max_head_size = 512;

constexpr int mask_input = 3;

/// Of queries and the keys within their windows, if `key_length` cuts none off.
double count_pairs(const kernels::Attention& problem) {
  const Shape& q = problem.q.shape;
  const std::int64_t keys = problem.k.shape[2];
  const auto side = [&](std::optional<std::int64_t> limit) { return std::min(limit.value_or(INT64_MAX), keys + q[2]); };
  double pairs = 0;
  for (std::int64_t aligned = keys - q[2]; aligned < keys; ++aligned) {
    const std::int64_t first = std::max<std::int64_t>(aligned - side(problem.left), 0);
    pairs += std::max<std::int64_t>(std::min(aligned + side(problem.right) + 1, keys) - first, 0);
  }
  return pairs * q[0] * q[1];
}

/// Results are [..., length, heads, dim], in which order the products on both sides want them. Kernels see them so.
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

/// What attention and its derivative share. Their first inputs are q, k, v, and those of the mask and the key length
/// that there are. The mask has four axes, which are yet to be broadcast.
struct Settings {
  double scale;
  AttentionWindow window;
  bool has_mask, has_key_length;

  int input_count() const { return mask_input + has_mask + has_key_length; }

  std::string to_string() const {
    return str("scale=", scale, window.left ? str(", left=", *window.left) : "",
               window.right ? str(", right=", *window.right) : "", '\n', std::bit_cast<std::uint64_t>(scale));
  }

  kernels::Attention bind(const graph::Op& op, const graph::Use& out, const graph::Scheduler& scheduler) const {
    const auto input = [&](int place) { return scheduler.operand(op.inputs[place]); };
    kernels::Attention problem{input(0), input(1), input(2), scheduler.operand(heads_first(out))};
    if (has_mask) {
      graph::Use mask = op.inputs[mask_input];
      mask.layout.shape = {problem.q.shape[0], problem.q.shape[1], problem.q.shape[2], problem.k.shape[2]};
      problem.mask = scheduler.operand(mask);
    }
    if (has_key_length) problem.key_length = input(input_count() - 1);
    problem.scale = scale;
    problem.left = window.left;
    problem.right = window.right;
    return problem;
  }

  /// The inputs with the batch of `vmap` merged into their own. A mask that serves all alike stays so, if it may.
  std::vector<Tensor> fold(const Batch& call, bool may_share_mask) const {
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

  /// Attention made of other operators, which can be differentiated any number of times. It stores all the weights.
  Tensor compose(const std::vector<Tensor>& inputs) const {
    constexpr double minus_infinity = -std::numeric_limits<double>::infinity();
    const Tensor& q = inputs[0];
    const Dtype wide = widened(q.dtype());
    const std::int64_t batch = q.shape(0), heads = q.shape(1), queries = q.shape(2);
    const std::int64_t key_heads = inputs[1].shape(1), keys = inputs[1].shape(2);
    const Tensor length =
        has_key_length ? reshape(astype(inputs[input_count() - 1], int64), {batch, 1, 1, 1}) : constant(keys, int64);
    const Tensor key = astype(positions({keys}), int64);
    const auto within_length = [&](const Tensor& x) { return where(expand_dims(key, 1) < length, astype(x, wide), 0); };
    // The queries of all the heads that share keys are the rows of one product.
    const auto by_group = [&](const Tensor& a, const Tensor& b) {
      const Tensor rows = reshape(a, {batch, key_heads, heads / key_heads * queries, a.shape(3)});
      return reshape(matmul(rows, b), {batch, heads, queries, b.shape(3)});
    };

    Tensor scores = by_group(astype(q, wide), matrix_transpose(within_length(inputs[1]))) * scale;
    const Tensor ahead = key - (positions({queries, 1}) + length - queries);
    Tensor seen = key < length;
    if (window.left) seen = seen && ahead >= -*window.left;
    if (window.right) seen = seen && ahead <= *window.right;
    if (has_mask && inputs[mask_input].dtype() == bool_) seen = seen && inputs[mask_input];
    if (has_mask && inputs[mask_input].dtype() != bool_) scores = scores + astype(inputs[mask_input], wide);
    scores = where(seen, scores, minus_infinity);

    const ReduceOptions rows{.axis = -1, .keepdims = true};
    const Tensor top = max(stop_gradient(scores), rows);
    const Tensor weights = exp(scores - where(top == minus_infinity, 0, top));
    const Tensor total = sum(weights, rows);
    const Tensor out = by_group(weights / where(total == 0, 1, total), within_length(inputs[2]));
    return astype(swapaxes(out, 1, 2), q.dtype());
  }
};

/// `operands`, and the mask and the key length if `problem` has them.
std::vector<lang::Operand> with_options(std::vector<lang::Operand> operands, const kernels::Attention& problem) {
  for (const auto& other : {problem.mask, problem.key_length}) {
    if (other) operands.push_back(*other);
  }
  return operands;
}

/// Adds the launches that copy `parts` side by side, along their last axis.
lang::Operand join(const std::vector<graph::Use>& parts, graph::Scheduler& scheduler) {
  Shape shape = parts.front().layout.shape;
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

/// Its inputs are those of attention, the result of that, and the result's cotangent. Its results are the cotangents of
/// q, k and v with their heads last, and perhaps that of the mask.
class AttentionGradient : public graph::Primitive {
 public:
  explicit AttentionGradient(const Settings& settings) : settings_(settings) {}

  std::string name() const override { return "attention_gradient"; }
  std::string parameters() const override { return settings_.to_string(); }

  static std::vector<Tensor> of(const Settings& settings, const std::vector<Tensor>& inputs, bool with_mask) {
    std::vector types{heads_last(inputs[0]), heads_last(inputs[1]), heads_last(inputs[2])};
    if (with_mask) types.push_back({inputs[mask_input].dtype(), inputs[mask_input].shape()});
    return apply(std::make_shared<AttentionGradient>(settings), inputs, types);
  }

  void schedule(const graph::Op& op, graph::Scheduler& scheduler) const override {
    const kernels::Attention forward = settings_.bind(op, op.inputs.end()[-2], scheduler);
    const Shape& q = forward.q.shape;
    const auto whole = [&](int value) { return scheduler.operand(scheduler.whole(value)); };
    const int statistics =
        scheduler.add_scratch({widened(forward.q.dtype), {q[0], q[1], kernels::statistic_count, q[2]}});
    const graph::Use d_out = heads_first(op.inputs.back());
    kernels::AttentionGradient problem{forward, scheduler.operand(d_out), whole(statistics)};
    std::vector reads = with_options({forward.q, forward.k, forward.v, problem.d_out}, forward);
    lang::Operand out = forward.out;
    // Each kernel binds three more.
    if (scheduler.bindings_left(reads) < 3) {
      problem.joined_queries = out = join({op.inputs[0], d_out, heads_first(op.inputs.end()[-2])}, scheduler);
      problem.joined_keys = join({op.inputs[1], op.inputs[2]}, scheduler);
      reads = with_options({*problem.joined_queries, *problem.joined_keys}, forward);
    }
    const double pairs = count_pairs(forward);
    // `terms` are the multiplications for each pair, and `further` is what only some of the kernels read.
    const auto launch = [&](const char* name, std::vector<int> writes, const lang::Operand& further, std::int64_t terms,
                            std::function<Grid()> kernel) {
      graph::Step step{.writes = std::move(writes), .flops = 2 * pairs * terms};
      step.note_reads(reads);
      step.note_reads({further});
      step.set_kernel(name, std::move(kernel));
      scheduler.add(std::move(step));
    };
    const std::int64_t both_dims = q[3] + forward.v.shape[3];
    const auto is_needed = [&](int result) {
      return result < std::ssize(op.results) && scheduler.facts(op.results[result]).stored;
    };

    launch("attention_query_gradient", {op.results[0], statistics}, out, both_dims + q[3],
           [problem, d_q = heads_first(whole(op.results[0]))] { return kernels::query_gradient(problem, d_q); });
    if (is_needed(mask_input)) {
      launch("attention_mask_gradient", {op.results[mask_input]}, problem.statistics, both_dims,
             [problem, d_mask = whole(op.results[mask_input])] { return kernels::mask_gradient(problem, d_mask); });
    }
    if (!is_needed(1) && !is_needed(2)) return;
    const std::int64_t splits = kernels::key_gradient_splits(forward, scheduler.target());
    const lang::Operand d_k = parts_of(op.results[1], splits, scheduler);
    const lang::Operand d_v = parts_of(op.results[2], splits, scheduler);
    launch("attention_key_gradient", {d_k.slot, d_v.slot}, problem.statistics, 2 * both_dims,
           [=] { return kernels::key_gradient(problem, heads_first(d_k), heads_first(d_v)); });
    add_up(d_k, op.results[1], scheduler);
    add_up(d_v, op.results[2], scheduler);
  }

  // The result of attention follows from the other inputs, so its share goes to them.
  std::vector<Tensor> vjp(const Backward& call) const override {
    const auto gradients = [&](const std::vector<Tensor>& inputs) {
      const auto attend = [&](const std::vector<Tensor>& x) { return std::vector{settings_.compose(x)}; };
      std::vector<Tensor> found =
          pull_back(attend, inputs, kernels::axis_range(0, static_cast<int>(call.results.size())), {inputs.back()});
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
    const bool with_mask = call.example_results.size() > mask_input;
    std::vector<Tensor> results = of(settings_, settings_.fold(call, !with_mask), with_mask);
    for (Tensor& result : results) {
      result =
          reshape(result, {call.size, result.shape(0) / call.size, result.shape(1), result.shape(2), result.shape(3)});
    }
    if (with_mask && call.example_results.back().shape(0) == 1) {
      results.back() = sum(results.back(), {.axis = 1, .keepdims = true});
    }
    return results;
  }

 private:
  Settings settings_;
};

/// Its result is [batch, queries, heads, value_dim].
class Attention : public graph::Primitive {
 public:
  explicit Attention(const Settings& settings) : settings_(settings) {}

  std::string name() const override { return "attention"; }
  std::string parameters() const override { return settings_.to_string(); }

  static Tensor of(const Settings& settings, const std::vector<Tensor>& inputs) {
    graph::Type type = heads_last(inputs[0]);
    type.shape.back() = inputs[2].shape(3);
    return apply(std::make_shared<Attention>(settings), inputs, {type}).front();
  }

  void schedule(const graph::Op& op, graph::Scheduler& scheduler) const override {
    kernels::Attention problem = settings_.bind(op, scheduler.whole(op.results.front()), scheduler);
    graph::Step step{.writes = op.results,
                     .flops = 2 * count_pairs(problem) * (problem.q.shape[3] + problem.v.shape[3])};
    if (const auto shape = kernels::partial_attention_shape(problem, scheduler.target())) {
      step.writes = {scheduler.add_scratch({widened(problem.q.dtype), *shape})};
      problem.partial = scheduler.operand(scheduler.whole(step.writes.front()));
    }
    step.note_reads(with_options({problem.q, problem.k, problem.v}, problem));
    step.set_kernel(name(), [problem] { return kernels::attention(problem); });
    scheduler.add(std::move(step));
    if (!problem.partial) return;

    graph::Step merge{.writes = op.results};
    merge.note_reads({*problem.partial});
    merge.set_kernel("merge_attention", [problem] { return kernels::merge_attention(problem); });
    scheduler.add(std::move(merge));
  }

  std::vector<Tensor> vjp(const Backward& call) const override {
    if (call.results.front().size() == 0) return std::vector<Tensor>(call.inputs.size());
    std::vector<Tensor> inputs = call.inputs;
    inputs.insert(inputs.end(), {call.results.front(), cotangent(call)});
    // What is added to all of a query's scores alike changes nothing.
    const bool with_mask = settings_.has_mask && call.wanted[mask_input] && inputs[mask_input].shape(3) > 1;
    std::vector<Tensor> cotangents = AttentionGradient::of(settings_, inputs, with_mask);
    for (int i = 0; i < mask_input; ++i) cotangents[i] = swapaxes(cotangents[i], 1, 2);
    cotangents.resize(call.inputs.size());
    return cotangents;
  }

  std::vector<Tensor> batch(const Batch& call) const override {
    return {unfolded(call, of(settings_, settings_.fold(call, true)))};
  }

 private:
  Settings settings_;
};

void require_shapes(const Tensor& q, const Tensor& k, const Tensor& v) {
  const auto demand = [&](bool condition, const std::string& problem) {
    require(condition, "attention: ", problem, "; q is ", q.shape(), ", k is ", k.shape(), " and v is ", v.shape());
  };
  demand(q.ndim() == 4 && k.ndim() == 4 && v.ndim() == 4, "each needs the axes [batch, heads, length, dim]");
  demand(k.shape(0) == q.shape(0) && v.shape(0) == q.shape(0), "the batch sizes differ");
  demand(k.shape(1) == v.shape(1) && k.shape(2) == v.shape(2), "k and v differ in their heads or their length");
  demand(k.shape(3) == q.shape(3) && q.shape(3) > 0, "q and k need one dim, of at least 1");
  demand(k.shape(1) > 0 ? q.shape(1) % k.shape(1) == 0 : q.shape(1) == 0,
         str(q.shape(1), " query heads cannot share ", k.shape(1), " key heads"));
  if (std::max(q.shape(3), v.shape(3)) > max_head_size) {
    fail(ErrorCode::unsupported, "attention: dim ", std::max(q.shape(3), v.shape(3)), " is more than ", max_head_size);
  }
}

}  // namespace

Tensor attention(const Tensor& q, const Tensor& k, const Tensor& v, const AttentionOptions& options) {
  require_shapes(q, k, v);
  for (const Tensor& x : {q, k, v}) require(is_floating(x.dtype()), "attention: needs floats, not ", x.dtype());
  std::vector<Tensor> inputs = meet("attention", Domain::floats, {q, k, v});
  if (const std::optional<Tensor>& mask = options.mask) {
    require(!is_integer(mask->dtype()), "attention: the mask must be bools or floats, not ", mask->dtype());
    broadcast("attention: the mask", *mask, {q.shape(0), q.shape(1), q.shape(2), k.shape(2)});
    inputs.push_back(broadcast_to(*mask, broadcast_shapes(mask->shape(), {1, 1, 1, 1})));
  }
  if (const std::optional<Tensor>& length = options.key_length) {
    require(is_integer(length->dtype()), "attention: key_length must be integers, not ", length->dtype());
    inputs.push_back(broadcast("attention: key_length", *length, {q.shape(0)}));
  }
  AttentionWindow window = options.window;
  for (const std::int64_t side : {window.left.value_or(0), window.right.value_or(0)}) {
    require(side >= 0, "attention: a window cannot have a side of ", side);
  }
  if (options.causal) window.right = 0;

  if (k.shape(2) == 0) {
    return constant(0, q.dtype(), {q.shape(0), q.shape(1), q.shape(2), v.shape(3)}, common_device("attention", inputs));
  }
  const double scale = options.scale.value_or(1 / std::sqrt(static_cast<double>(q.shape(3))));
  const Settings settings{scale, window, options.mask.has_value(), options.key_length.has_value()};
  return astype(swapaxes(Attention::of(settings, inputs), 1, 2), q.dtype());
}

}  // namespace tegula
