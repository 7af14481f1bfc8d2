#include "tensor/ops/product.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "core/extent.h"
#include "kernels/blocking.h"
#include "kernels/pad.h"
#include "kernels/schedule/cost.h"
#include "tensor/ops/launches.h"

namespace tegula::tensor {
namespace {

bool are_siblings(const graph::Op& op, graph::Op other, const graph::Scheduler& scheduler) {
  if (other.primitive->name() != op.primitive->name() || other.primitive->parameters() != op.primitive->parameters()) {
    return false;
  }
  const auto differ = [&](int a, int b) { return scheduler.type(a).dtype != scheduler.type(b).dtype; };
  if (differ(op.inputs[1].value, other.inputs[1].value) || differ(op.results[0], other.results[0])) return false;
  other.inputs[1].value = op.inputs[1].value;
  other.inputs[1].layout.offset = op.inputs[1].layout.offset;
  return other.inputs == op.inputs;
}

const graph::Op* find_sibling(const graph::Op& op, const graph::Scheduler& scheduler) {
  for (const int value : scheduler.read_together(op.results.front())) {
    const int place = scheduler.facts(value).producer;
    if (place >= 0 && value != op.results.front() && are_siblings(op, scheduler.op(place), scheduler))
      return &scheduler.op(place);
  }
  return nullptr;
}

bool is_transposed(const lang::Operand& x) { return x.strides.end()[-2] == 1 && x.strides.back() != 1; }

/// A copy of an operand's matrices, by rows or else `transposed`, without what broadcasting repeats.
struct AlignedCopy {
  lang::Operand* operand;
  lang::Operand source;
  Shape shape;
  bool transposed;

  AlignedCopy(lang::Operand& x, bool by_columns) : operand(&x), source(x), transposed(by_columns) {
    if (transposed) transpose(source);
    for (std::size_t axis = 0; axis + 2 < x.shape.size(); ++axis) {
      if (x.strides[axis] == 0) source.shape[axis] = 1;
    }
    shape = source.shape;
    // Long rows can afford to start on cache lines.
    shape.back() = round_up(shape.back(), (shape.back() >= 256 ? 128 : 16) / itemsize(x.dtype));
  }

  static void transpose(lang::Operand& x) {
    std::swap(x.shape.end()[-2], x.shape.back());
    std::swap(x.strides.end()[-2], x.strides.back());
  }

  void schedule(graph::Scheduler& scheduler) const {
    Launches launches(scheduler);
    lang::Operand copy = launches.scratch(source.dtype, shape);
    launches.add("align", [&] { return kernels::pad_with_zeros(source, copy); });
    for (std::size_t axis = 0; axis + 2 < shape.size(); ++axis) {
      if (operand->strides[axis] == 0) copy.strides[axis] = 0;
      copy.shape[axis] = operand->shape[axis];
    }
    if (transposed) transpose(copy);
    *operand = copy;
  }
};

}  // namespace

ProductStep take_product(const graph::Op& op, const Shape& shape, const std::vector<lang::Operand>& others,
                         graph::Scheduler& scheduler, const std::optional<kernels::Packed>& packed, bool with_sibling) {
  const int result = op.results.front();
  const lang::Operand weight = scheduler.operand(op.inputs[1]);
  const auto bindings_left = [&](const std::vector<lang::Operand>& weights) {
    std::vector<lang::Operand> bound = kernels::weight_bindings(weights, packed);
    bound.insert(bound.end(), others.begin(), others.end());
    return scheduler.bindings_left(bound);
  };
  if (const graph::Op* sibling = with_sibling ? find_sibling(op, scheduler) : nullptr) {
    const std::vector<lang::Operand> both{weight, scheduler.operand(sibling->inputs[1])};
    std::optional<graph::Step> step =
        scheduler.take_reader({result, sibling->results.front()}, shape, bindings_left(both));
    if (step) return {*std::move(step), both};
  }
  return {scheduler.take_epilogue({result}, shape, bindings_left({weight})), {weight}};
}

void align_operands(lang::Operand& left, std::vector<lang::Operand>& weights, std::int64_t rows, double terms,
                    graph::Scheduler& scheduler, Precision precision) {
  const Target& target = scheduler.target();
  // Below this, a product takes no longer than a launch.
  if (!target.has_threads() || kernels::is_skinny(rows) ||
      terms < std::max(target.rates.launch_seconds * target.rates.flops / 2, 0x1p22))
    return;
  std::vector<AlignedCopy> copies;
  const MatrixInstruction* mma = kernels::matrix_instruction_for(
      {.dtype = left.dtype, .right = weights.front().dtype, .precision = precision}, target);
  const bool along_k = mma != nullptr && mma->needs_k_contiguous;
  if (!kernels::has_aligned_rows(left) || (along_k && left.strides.back() != 1)) {
    copies.emplace_back(left, !along_k && is_transposed(left));
  }
  // Multiply-adds take a few neighbouring columns at once, and are a fifth faster where those are copied as they lie.
  const double turning = kernels::streaming_seconds(2.0 * sizeof(float) * terms / static_cast<double>(rows), target);
  const bool along_n = mma == nullptr && target.async_copy && weights.front().dtype == float32 &&
                       is_transposed(weights.front()) && 0.4 * terms / target.rates.flops > turning;
  // Siblings keep one shape.
  if (along_n) {
    for (lang::Operand& weight : weights) AlignedCopy(weight, false).schedule(scheduler);
  } else if (!std::ranges::all_of(weights, kernels::has_aligned_rows) ||
             (along_k && weights.front().strides.end()[-2] != 1)) {
    for (lang::Operand& weight : weights) copies.emplace_back(weight, along_k || is_transposed(weight));
  }
  double copied = 0;
  for (const AlignedCopy& copy : copies) {
    const std::int64_t elements = element_count(copy.shape);
    if (elements * itemsize(copy.source.dtype) > std::min(target.max_binding_bytes, target.max_buffer_bytes) / 2)
      return;
    copied += static_cast<double>(elements);
  }
  // A matrix unit is several times slower without alignment, and multiply-adds only a little.
  if (terms < copied * (mma != nullptr || !target.hides_latency() ? 32 : 512)) return;
  for (const AlignedCopy& copy : copies) copy.schedule(scheduler);
}

kernels::Epilogue rounding_epilogue(const kernels::Map& map, Dtype dtype) {
  return [writer = kernels::Writer(map), dtype](const kernels::Window& window, const std::vector<lang::Tile>& sums) {
    std::vector<lang::Tile> products;
    products.reserve(sums.size());
    for (const lang::Tile& sum : sums) products.push_back(lang::astype(sum, dtype));
    writer(window, products);
  };
}

}  // namespace tegula::tensor
