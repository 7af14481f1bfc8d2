// Attention and rotary embeddings.
#include <cmath>
#include <limits>

#include "onnx/operators.h"
#include "tegula/ops.h"

namespace tegula::onnx {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr std::int64_t max_fused_dim = 512;
/// The mildest that exporters write for -∞ in a mask: -10000, in bfloat16.
constexpr double masking_bias = -9984;

/// `[batch, heads, length, dim]`, also from `[batch, length, heads * dim]`.
Tensor with_heads(const Call& call, int input, const char* heads_attribute) {
  Tensor x = call[input];
  require_rank(x, 3, 4);
  if (x.ndim() == 4) return x;
  const std::int64_t heads = call.integer(heads_attribute);
  require(heads > 0, heads_attribute, " is ", heads);
  return swapaxes(reshape(x, {x.shape(0), x.shape(1), heads, x.shape(2) / heads}), 1, 2);
}

/// Back in the form of the first input.
Tensor like_first(const Call& call, const Tensor& y) {
  return call[0].ndim() == 4 ? y : reshape(swapaxes(y, 1, 2), {y.shape(0), y.shape(2), y.shape(1) * y.shape(3)});
}

bool fits_kernel(const Tensor& q, const Tensor& v) {
  return q.shape(-1) > 0 && std::max(q.shape(-1), v.shape(-1)) <= max_fused_dim;
}

/// What is added to the scores: the mask, and -∞ for each key that is padding or, if `causal`, in the future.
std::optional<Tensor> score_bias(const Call& call, const Tensor& q, std::int64_t keys, bool causal) {
  std::optional<Tensor> bias;
  const auto keep = [&](const Tensor& kept) {
    bias = where(kept, bias.value_or(zeros({}, {q.dtype(), q.device()})), -infinity);
  };
  if (call.has(3)) {
    const Tensor mask = call[3];
    if (mask.dtype() == bool_) {
      keep(mask);
    } else {
      bias = astype(mask, q.dtype());
    }
    require_rank(mask, 1, 4);
    std::vector<PadWidth> widths(mask.ndim());
    if (call.opset() >= 24) widths.back().after = keys - mask.shape(-1);
    bias = pad(bias.value(), widths, {.constant_values = -infinity});
  }
  const TensorOptions positions{int32, q.device()};
  const std::int64_t past = call.has(4) ? call[4].shape(2) : 0;
  if (causal) keep(arange(keys, positions) <= expand_dims(arange(past, past + q.shape(2), positions), 1));
  if (call.has(6)) keep(arange(keys, positions) < along(call[6], 0, 4));
  return bias;
}

/// Each head as often as there are query heads that share it.
Tensor shared_out(const Tensor& x, std::int64_t heads) {
  require(x.shape(1) > 0 && heads % x.shape(1) == 0, heads, " query heads cannot share ", x.shape(1), " key heads");
  const Tensor repeated =
      broadcast_to(expand_dims(x, 2), {x.shape(0), x.shape(1), heads / x.shape(1), x.shape(2), x.shape(3)});
  return reshape(repeated, {x.shape(0), heads, x.shape(2), x.shape(3)});
}

Values attend(Call& call) {
  const Tensor q = with_heads(call, 0, "q_num_heads");
  Tensor k = with_heads(call, 1, "kv_num_heads"), v = with_heads(call, 2, "kv_num_heads");
  const bool has_query_for_each_new_key = q.shape(2) == k.shape(2);
  if (call.has(4)) k = concat({call[4], k}, 2);
  if (call.has(4)) v = concat({call[5], v}, 2);
  const double scale = call.real("scale", 1 / std::sqrt(static_cast<double>(q.shape(3))));
  const double cap = call.real("softcap", 0);
  const bool causal = call.flag("is_causal");
  const bool doubles = call.dtype("softmax_precision", float32) == float64;

  if (cap == 0 && !call.wants(3) && !doubles && fits_kernel(q, v)) {
    // ONNX aligns the first query with the first new key, and the kernel the last with the last.
    const std::optional<Tensor> bias = score_bias(call, q, k.shape(2), causal && !has_query_for_each_new_key);
    return {like_first(call, attention(q, k, v, {causal && has_query_for_each_new_key, bias, scale})), k, v};
  }

  const std::optional<Tensor> bias = score_bias(call, q, k.shape(2), causal);
  const Tensor product = matmul(wide(q), matrix_transpose(shared_out(wide(k), q.shape(1)))) * scale;
  const Tensor biased = bias ? product + *bias : product;
  Tensor capped = cap > 0 ? tanh(biased / cap) * cap : biased;
  // The cap follows the bias, and would bring a masked key back.
  if (cap > 0 && bias) capped = where(*bias <= masking_bias, biased, capped);
  const Tensor weights = astype(softmax(doubles ? astype(capped, float64) : capped), product.dtype());
  const Tensor y = astype(matmul(weights, shared_out(wide(v), q.shape(1))), q.dtype());
  const std::vector stages{product, biased, capped, weights};
  const std::int64_t stage = call.integer("qk_matmul_output_mode", 0);
  if (stage < 0 || stage >= std::ssize(stages)) refuse("qk_matmul_output_mode=", stage);
  return {like_first(call, y), k, v, astype(stages[stage], q.dtype())};
}

/// The fused operator, if the shapes allow it, and otherwise the steps that the model spelled out.
Values attend_as_spelled(Call& call) {
  using Input = SpelledOutAttention::Input;
  double scale = 1;
  const auto is_absorbed = [&](Input input, const Tensor& x) {
    if (!call.has(input)) return true;
    const std::optional<Scalar> number = call.known_number(input, x.ndim());
    if (!number || !(number->to<double>() > 0)) return false;
    scale = input == Input::divisor ? scale / number->to<double>() : scale * number->to<double>();
    return true;
  };
  Tensor q = call[Input::q], keys = call[Input::k_transposed];
  if (!is_absorbed(Input::q_factor, q)) q = q * call[Input::q_factor];
  if (!is_absorbed(Input::k_factor, keys)) keys = keys * call[Input::k_factor];
  const bool has_factor = !is_absorbed(Input::factor, q), has_divisor = !is_absorbed(Input::divisor, q);
  const Tensor v = call[Input::v];
  const std::optional<Tensor> mask = call.optional(Input::mask);

  Tensor scores = matmul(q, keys) * scale;
  const Shape unmasked = scores.shape();
  if (has_factor) scores = scores * call[Input::factor];
  if (has_divisor) scores = scores / call[Input::divisor];
  if (mask) scores = scores + *mask;

  const int rank = q.ndim();
  const auto has_batch_of_q = [&](const Tensor& x) {
    return x.ndim() == rank && std::equal(q.shape().begin(), q.shape().end() - 2, x.shape().begin());
  };
  if ((rank == 3 || rank == 4) && !has_factor && !has_divisor && scores.shape() == unmasked && has_batch_of_q(keys) &&
      has_batch_of_q(v) && call.axis(rank, call.opset() < 13 ? 1 : -1) == rank - 1 && fits_kernel(q, v)) {
    const auto batched = [&](const Tensor& x) { return rank == 3 ? expand_dims(x) : x; };
    const Tensor y = attention(batched(q), batched(matrix_transpose(keys)), batched(v),
                               {.mask = call.optional(Input::fused_mask), .scale = scale});
    return {rank == 3 ? squeeze(y, 0) : y};
  }
  const Tensor weights = over_softmax_axes(call, scores, softmax);
  return {matmul(call.flag(SpelledOutAttention::zeroes_nan) ? where(isnan(weights), 0, weights) : weights, v)};
}

Values spoil_hidden_rows(Call& call) {
  const Tensor mask = call[0];
  if (mask.size() == 0) return {mask};
  const Tensor best = mask.ndim() == 0 ? mask : max(mask, {-1, true});
  return {where(best == -infinity, std::numeric_limits<double>::quiet_NaN(), mask)};
}

Values rotary_embedding(Call& call) {
  const Tensor x = with_heads(call, 0, "num_heads");
  const std::int64_t given = call.integer("rotary_embedding_dim", 0);
  const std::int64_t turned = given == 0 ? x.shape(3) : given, half = turned / 2;
  require(turned % 2 == 0 && turned > 0 && turned <= x.shape(3), "cannot turn ", turned, " of ", x.shape(3),
          " elements");
  const auto table = [&](int input) {
    return wide(expand_dims(call.has(3) ? take(call[input], call[3], {.axis = 0}) : call[input], 1));
  };
  const bool interleaved = call.flag("interleaved");
  const Tensor first = wide(slice(x, 3, interleaved ? Slice{0, turned, 2} : Slice{0, half}));
  const Tensor second = wide(slice(x, 3, interleaved ? Slice{1, turned, 2} : Slice{half, turned}));
  const Tensor cosine = table(1), sine = table(2);
  const Tensor pairs =
      stack({astype(first * cosine - second * sine, x.dtype()), astype(first * sine + second * cosine, x.dtype())},
            interleaved ? 4 : 3);
  const Tensor y = reshape(pairs, {x.shape(0), x.shape(1), x.shape(2), turned});
  return {like_first(call, turned == x.shape(3) ? y : concat({y, slice(x, 3, {.start = turned})}, 3))};
}

constexpr Operator rows[] = {
    {"Attention", attend, "is_causal kv_num_heads q_num_heads qk_matmul_output_mode scale softcap softmax_precision"},
    {"RotaryEmbedding", rotary_embedding, "interleaved num_heads rotary_embedding_dim"},
};

}  // namespace

const Operator SpelledOutAttention::op{"attention that ends in MatMul", attend_as_spelled};
const Operator SpelledOutAttention::nan_for_hidden_rows{"attention's mask", spoil_hidden_rows};

Family attention_operators() { return rows; }

}  // namespace tegula::onnx
