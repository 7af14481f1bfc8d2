#include "kernels/attention.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "graph/scheduler.h"
#include "tegula/ops.h"
#include "tensor/apply.h"
#include "tensor/promotion.h"

namespace tegula {

using namespace tensor;

namespace {

constexpr std::int64_t max_head_size = 512;

/// For the keys within each query's window, if `key_length` cuts none off.
double count_flops(const kernels::Attention& problem) {
  const Shape& q = problem.q.shape;
  const std::int64_t keys = problem.k.shape[2];
  const auto side = [&](std::optional<std::int64_t> limit) { return std::min(limit.value_or(INT64_MAX), keys + q[2]); };
  double pairs = 0;
  for (std::int64_t aligned = keys - q[2]; aligned < keys; ++aligned) {
    const std::int64_t first = std::max<std::int64_t>(aligned - side(problem.left), 0);
    pairs += std::max<std::int64_t>(std::min(aligned + side(problem.right) + 1, keys) - first, 0);
  }
  return 2 * pairs * q[0] * q[1] * (q[3] + problem.v.shape[3]);
}

/// Its inputs are q, k, v, and those of the mask and the key length that it has. Its result is [batch, queries, heads,
/// value_dim], in which order the next product wants it.
class Attention : public graph::Primitive {
 public:
  Attention(double scale, AttentionWindow window, bool has_mask, bool has_key_length)
      : scale_(scale), window_(window), has_mask_(has_mask), has_key_length_(has_key_length) {}

  std::string name() const override { return "attention"; }
  std::string parameters() const override {
    return str("scale=", scale_, window_.left ? str(", left=", *window_.left) : "",
               window_.right ? str(", right=", *window_.right) : "", '\n', std::bit_cast<std::uint64_t>(scale_));
  }

  void schedule(const graph::Op& op, graph::Scheduler& scheduler) const override {
    std::vector<lang::Operand> inputs;
    inputs.reserve(op.inputs.size());
    for (const graph::Use& input : op.inputs) inputs.push_back(scheduler.operand(input));
    graph::Use out = scheduler.whole(op.results.front());
    std::swap(out.layout.shape[1], out.layout.shape[2]);
    std::swap(out.layout.strides[1], out.layout.strides[2]);

    kernels::Attention problem{inputs[0], inputs[1], inputs[2], scheduler.operand(out)};
    if (has_mask_) problem.mask = inputs[3];
    if (has_key_length_) problem.key_length = inputs.back();
    problem.scale = scale_;
    problem.left = window_.left;
    problem.right = window_.right;

    graph::Step step{.writes = op.results, .flops = count_flops(problem)};
    if (const auto shape = kernels::partial_attention_shape(problem, scheduler.target())) {
      step.writes = {scheduler.add_scratch({problem.q.dtype == float64 ? float64 : float32, *shape})};
      problem.partial = scheduler.operand(scheduler.whole(step.writes.front()));
    }
    step.note_reads(inputs);
    step.set_kernel(name(), [problem] { return kernels::attention(problem); });
    scheduler.add(std::move(step));
    if (!problem.partial) return;

    graph::Step merge{.writes = op.results};
    merge.note_reads({*problem.partial});
    merge.set_kernel("merge_attention", [problem] { return kernels::merge_attention(problem); });
    scheduler.add(std::move(merge));
  }

 private:
  double scale_;
  AttentionWindow window_;
  bool has_mask_;
  bool has_key_length_;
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
    inputs.push_back(broadcast("attention: the mask", *mask, {q.shape(0), q.shape(1), q.shape(2), k.shape(2)}));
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
  auto primitive = std::make_shared<Attention>(scale, window, options.mask.has_value(), options.key_length.has_value());
  const graph::Type type{inputs[0].dtype(), {q.shape(0), q.shape(2), q.shape(1), v.shape(3)}};
  return astype(swapaxes(apply(std::move(primitive), inputs, {type}).front(), 1, 2), q.dtype());
}

}  // namespace tegula
