#include "tensor/ops/matmul_launches.h"

#include <algorithm>

#include "core/bits.h"
#include "core/extent.h"
#include "kernels/axes.h"
#include "kernels/edges.h"
#include "kernels/matmul.h"
#include "kernels/schedule/cost.h"
#include "kernels/schedule/packed_product.h"
#include "kernels/schedule/product.h"
#include "kernels/schedule/row_product.h"
#include "lang/accumulator.h"
#include "tensor/ops/launches.h"

namespace tegula::tensor {
namespace {

using graph::Scheduler;
using lang::Operand;

Grid record_matmul(kernels::Matmul problem, const std::optional<kernels::Formula>& prologue,
                   const kernels::Map& epilogue, Dtype result) {
  std::optional<kernels::Evaluator> left;
  if (prologue) {
    problem.prologue = [&, &evaluator = left.emplace(*prologue)](const kernels::Window& rows) -> kernels::Source {
      if (prologue->shape.back() > rows.extent.back()) evaluator.reduce_rows(rows);
      return [&evaluator](const kernels::Window& window) { return evaluator.at_with_loads_first(window).front(); };
    };
  }
  problem.epilogue = rounding_epilogue(epilogue, result);
  return kernels::matmul(problem);
}

/// Every block computes all of a skinny left operand again, which on a GPU costs less than a launch.
std::optional<graph::Fused> find_prologue(const graph::Use& a, int bindings, const Scheduler& scheduler) {
  const graph::ValueFacts& facts = scheduler.facts(a.value);
  const auto is_product = [&](int place) {
    return place >= 0 && dynamic_cast<const MatrixProduct*>(scheduler.op(place).primitive.get()) != nullptr;
  };
  if (!scheduler.target().has_threads() || facts.stored || !std::ranges::all_of(facts.users, is_product)) return {};
  graph::Fused fused =
      scheduler.fuse({a}, {.bindings = bindings, .row_reductions = true, .keep_shape = true, .force_roots = true});
  if (fused.ops.empty() || graph::count_bindings(fused.formula.memory(), scheduler.target()) > bindings) return {};
  // What can follow the previous product is computed there, once.
  const auto is_epilogue = [&](int value) { return is_product(scheduler.facts(value).producer); };
  if (!fused.formula.reduces_rows() && std::ranges::any_of(fused.sole_loads, is_epilogue)) return {};
  // What follows a norm joins its launch: another norm always, and other maths if it is the only reader.
  const auto is_normed = [&](int value) {
    const graph::FusionOptions rows{.bindings = bindings, .row_reductions = true, .force_roots = true};
    return std::holds_alternative<graph::ElementwiseRule>(scheduler.facts(value).rule) &&
           scheduler.fuse({scheduler.whole(value)}, rows).formula.reduces_rows();
  };
  if (fused.formula.reduces_rows() ? std::ranges::any_of(fused.formula.memory(), is_normed, &Operand::slot)
                                   : std::ranges::any_of(fused.sole_loads, is_normed)) {
    return {};
  }
  return fused;
}

/// What `x` is a cast of, if that changed no value. Otherwise `x`.
Operand before_widening(const Operand& x, const Scheduler& scheduler) {
  const int place = scheduler.facts(x.slot).producer;
  if (place < 0 || scheduler.op(place).primitive->name() != "astype") return x;
  const graph::Use& source = scheduler.op(place).inputs.front();
  const Dtype from = scheduler.type(source.value).dtype;
  const bool widens =
      from != bool_ && itemsize(from) < itemsize(x.dtype) &&
      (is_floating(x.dtype) || (is_integer(from) && (is_signed_integer(x.dtype) || !is_signed_integer(from))));
  const std::optional<graph::Layout> layout = widens ? compose(graph::layout_of(x), source.layout) : std::nullopt;
  return layout ? scheduler.operand({source.value, *layout}) : x;
}

/// Whether the product of such operands is that of their casts to `dtype`.
bool gives_the_same(Dtype left, Dtype right, Dtype dtype, std::int64_t k) {
  if (is_integer(left) && is_integer(right)) {
    if (std::max(itemsize(left), itemsize(right)) >= 4)
      return itemsize(dtype) == 4 && (left == dtype || right == dtype);
    return (is_integer(dtype) && itemsize(dtype) <= 4) || fits_int32(left, right, k);
  }
  if (is_float8(left) && is_float8(right)) return true;
  if (left == right) return ir::accumulator_dtype(left) == dtype;
  return result_type(left, right) == dtype && itemsize(dtype) > 1;
}

double seconds_of(const kernels::Matmul& problem, const Target& target) {
  return kernels::rank_blockings(problem.sizes(target), target).front().seconds;
}

/// Reads the operands from before their casts, where that is no slower than storing the casts.
void skip_casts(kernels::Matmul& problem, Dtype result, const Scheduler& scheduler) {
  kernels::Matmul narrow = problem;
  narrow.a = before_widening(problem.a, scheduler);
  for (Operand& b : narrow.b) b = before_widening(b, scheduler);
  const Dtype dtype = problem.a.dtype, left = narrow.a.dtype, right = narrow.b.front().dtype;
  const std::int64_t k = problem.a.shape.back();
  if (problem.b.front().dtype != dtype || narrow.b.back().dtype != right || (left == dtype && right == dtype)) return;
  // FP8 instructions keep fewer bits than a float32 result must.
  const bool coarse = is_float8(left) && itemsize(result) >= 4;
  const bool as_narrow =
      !coarse && (left == right || multiplies_unconverted(left, right)) && gives_the_same(left, right, dtype, k);
  if (!as_narrow) {
    // One operand stays wide, and the kernel widens the other.
    if (right != dtype) narrow.a = problem.a;
    if (!gives_the_same(narrow.a.dtype, right, dtype, k)) return;
    const Target& target = scheduler.target();
    const Operand& cast = right != dtype ? problem.b.front() : problem.a;
    const double bytes = 1.5 * static_cast<double>(graph::layout_of(cast).distinct_size() * itemsize(dtype));
    if (target.hides_latency() &&
        seconds_of(narrow, target) > seconds_of(problem, target) + kernels::streaming_seconds(bytes, target)) {
      return;
    }
  }
  problem = std::move(narrow);
}

/// Where that pays, adds the launches that unpack packed weights, and makes the product a plain one.
void unpack_weights(kernels::Matmul& problem, Scheduler& scheduler) {
  if (!problem.packed) return;
  const auto [packing, length] = *problem.packed;
  kernels::ProductSizes sizes = problem.sizes(scheduler.target());
  sizes.splits = 0;
  if (!kernels::unpacks_first(sizes, packing, scheduler.target())) return;
  Launches launches(scheduler);
  for (Operand& b : problem.b) {
    const Operand weights = launches.scratch(problem.a.dtype, {sizes.n, length});
    launches.add("unpack", [&] { return kernels::unpack(kernels::transposed(b), packing, weights); });
    b = kernels::transposed(weights);
  }
  problem.packed.reset();
}

/// Adds the launch in which blocks share each sum, and gives the arrays that hold their parts.
std::vector<Operand> multiply_in_parts(const kernels::Matmul& problem, Shape shape, double flops,
                                       Scheduler& scheduler) {
  shape.insert(shape.end() - 2, problem.splits);
  const Dtype dtype = ir::accumulator_dtype(problem.sizes(scheduler.target()).dtype);
  kernels::Map map{.formula = {.shape = shape}};
  for (int i = 0; i < std::ssize(problem.b); ++i) {
    map.formula.results.push_back(map.formula.add({kernels::Formula::Given{i}}));
    map.outputs.push_back(Launches(scheduler).scratch(dtype, shape));
  }
  graph::Step step = graph::Step::of_map("", map);
  step.note_reads({problem.a});
  step.note_reads(problem.b);
  step.flops = flops;
  step.set_kernel("matmul", [=] { return record_matmul(problem, {}, map, dtype); });
  scheduler.add(std::move(step));
  return map.outputs;
}

/// Ends `step`, whose map is the epilogue, with the launches of a product whose blocks share each sum.
void add_split(graph::Step step, const kernels::Matmul& problem, Dtype dtype, double flops, Scheduler& scheduler) {
  const kernels::Map epilogue = step.maps.front();
  const std::vector<Operand> parts = multiply_in_parts(problem, epilogue.formula.shape, flops, scheduler);
  step.note_reads(parts);
  step.set_kernel("add_parts", [=] { return kernels::add_parts(parts, rounding_epilogue(epilogue, dtype)); });
  scheduler.add(std::move(step));
}

/// The same for some `rows` of a plain product, in the tiles that suit them.
void add_rows(graph::Step step, kernels::Matmul problem, const kernels::Span& rows, Dtype dtype, Scheduler& scheduler) {
  kernels::Map& map = step.maps.front();
  rows.narrow(map.formula.shape, map.arrays());
  rows.narrow(problem.a);
  kernels::ProductSizes sizes = problem.sizes(scheduler.target());
  sizes.splits = 0;
  problem.splits = kernels::choose_blocking(sizes, scheduler.target()).splits;
  const double flops = 2.0 * static_cast<double>(sizes.m * sizes.n * sizes.products) * static_cast<double>(sizes.k);
  if (problem.splits > 1) return add_split(std::move(step), problem, dtype, flops, scheduler);
  step.note_reads({problem.a});
  step.note_reads(problem.b);
  step.flops = flops;
  step.set_kernel("matmul", [problem, map, dtype] { return record_matmul(problem, {}, map, dtype); });
  scheduler.add(std::move(step));
}

}  // namespace

void MatrixProduct::schedule(const graph::Op& op, Scheduler& scheduler) const {
  const Target& target = scheduler.target();
  const auto [dtype, shape] = scheduler.type(op.results.front());
  const Operand a = scheduler.operand(op.inputs[0]);
  const kernels::Matmul alone{.a = a, .b = {scheduler.operand(op.inputs[1])}, .packed = packed(), .splits = 0};
  const bool with_sibling = !alone.packed || kernels::suits_sibling(alone.sizes(target), alone.packed->packing, target);
  auto [step, weights] = take_product(op, shape, {a}, scheduler, packed(), with_sibling);
  const kernels::Map epilogue = step.maps.front();
  kernels::Matmul problem{.a = a, .b = weights, .packed = packed(), .precision = precision_};
  const double terms = static_cast<double>(element_count(shape)) * a.shape.back() * weights.size();
  problem.may_overlap = !packed() && step.overwrites.empty();
  problem.reads_in_epilogue = std::ranges::any_of(epilogue.sources(), [&](const Operand& source) {
    return graph::layout_of(source).distinct_size() >= element_count(shape);
  });
  if (!packed()) skip_casts(problem, dtype, scheduler);
  unpack_weights(problem, scheduler);
  if (!problem.packed) align_operands(problem.a, problem.b, shape.end()[-2], terms, scheduler, precision_);
  kernels::ProductSizes sizes = problem.sizes(target);
  sizes.splits = sizes.k < INT32_MAX / 2 ? 0 : 1;
  if (const std::int64_t first = problem.packed ? sizes.m : kernels::rows_of_first_launch(sizes, target);
      first < sizes.m && sizes.splits == 0 && step.overwrites.empty()) {
    add_rows(step, problem, {-2, 0, first}, dtype, scheduler);
    return add_rows(std::move(step), problem, {-2, first, sizes.m}, dtype, scheduler);
  }
  const kernels::ProductBlocking best = kernels::choose_blocking(sizes, problem.packed, target);
  problem.splits = best.splits;
  const bool skinny = kernels::is_skinny(sizes.m) && kernels::is_skinny(best.m);

  if (problem.splits > 1) return add_split(std::move(step), problem, dtype, 2 * terms, scheduler);

  std::vector<Operand> bound = kernels::weight_bindings(problem.b, problem.packed);
  for (const auto& arrays : {epilogue.sources(), epilogue.destinations()}) {
    bound.insert(bound.end(), arrays.begin(), arrays.end());
  }
  std::optional<kernels::Formula> prologue;
  const std::optional<Packing> packing = problem.packed ? std::optional(problem.packed->packing) : std::nullopt;
  const bool may_repeat = skinny && problem.a == a && kernels::repays_prologue(sizes, packing, target);
  if (auto fused = may_repeat ? find_prologue(op.inputs[0], scheduler.bindings_left(bound), scheduler) : std::nullopt) {
    prologue = std::move(fused->formula);
    step.ops.insert(step.ops.end(), fused->ops.begin(), fused->ops.end());
  }
  step.note_reads(prologue ? prologue->memory() : std::vector{problem.a});
  step.note_reads(problem.b);
  step.flops = 2 * terms;
  step.set_kernel(name(), [=] { return record_matmul(problem, prologue, epilogue, dtype); });
  scheduler.add(std::move(step));
}

bool multiplies_unconverted(Dtype left, Dtype right) {
  const auto is_byte = [](Dtype dtype) { return dtype == int8 || dtype == uint8; };
  return (is_byte(left) && is_byte(right)) || (is_float8(left) && is_float8(right));
}

bool fits_int32(Dtype left, Dtype right, std::int64_t k) {
  const auto largest = [](Dtype dtype) { return std::max(highest(dtype).to<double>(), -lowest(dtype).to<double>()); };
  return largest(left) * largest(right) * static_cast<double>(k) <= INT32_MAX;
}

}  // namespace tegula::tensor
