#include "tegula/linalg.h"

#include "core/extent.h"
#include "graph/scheduler.h"
#include "kernels/eigh.h"
#include "tegula/ops.h"
#include "tensor/apply.h"
#include "tensor/promotion.h"
#include "tensor/transforms/rules.h"

namespace tegula::linalg {

using namespace tensor;
using kernels::BlockJacobi;

namespace {

/// Its input is [batch, n, n], of which it reads the lower triangle.
class Eigh : public graph::Primitive {
 public:
  std::string name() const override { return "eigh"; }

  void schedule(const graph::Op& op, graph::Scheduler& scheduler) const override {
    const auto result = [&](int index) { return scheduler.operand(scheduler.whole(op.results[index])); };
    const kernels::Eigh problem{scheduler.operand(op.inputs[0]), result(0), result(1)};
    if (!kernels::fits_on_chip(problem, scheduler.target())) return schedule_in_blocks(problem, scheduler);
    graph::Step step{.reads = {problem.a.slot}, .writes = op.results};
    step.set_kernel(name(), [problem] { return kernels::eigh_on_chip(problem); });
    scheduler.add(std::move(step));
  }

  /// It is symmetric, as if the whole matrix were read.
  std::vector<Tensor> vjp(const Backward& call) const override {
    const Tensor& values = call.results[0];
    const Tensor& vectors = call.results[1];
    const Tensor of_values = expand_dims(cotangent(call, 0), 1);
    // Equal eigenvalues do no harm unless the vectors matter.
    if (!call.cotangents[1].has_value()) return {matmul(vectors * of_values, matrix_transpose(vectors))};
    const std::int64_t n = values.shape(1);
    const Tensor diagonal = positions({n, 1}) == positions({n});
    const Tensor gaps = where(diagonal, 1, expand_dims(values, 1) - expand_dims(values, 2));
    const Tensor turns = matmul(matrix_transpose(vectors), call.cotangents[1]);
    const Tensor inner = where(diagonal, of_values, 0.5 * (turns - matrix_transpose(turns)) / gaps);
    return {matmul(matmul(vectors, inner), matrix_transpose(vectors))};
  }

  std::vector<Tensor> batch(const Batch& call) const override { return batch_along_first_axis(call); }

 private:
  static void schedule_in_blocks(const kernels::Eigh& problem, graph::Scheduler& scheduler) {
    const auto blocking = BlockJacobi::Blocking::choose(problem, scheduler.target());
    const auto scratch = [&](Shape shape) {
      shape.insert(shape.begin(), problem.a.shape[0]);
      return scheduler.operand(scheduler.whole(scheduler.add_scratch({problem.a.dtype, shape})));
    };
    const auto jacobi = std::make_shared<const BlockJacobi>(
        BlockJacobi{.problem = problem,
                    .blocking = blocking,
                    .largest = scratch({}),
                    .negligible = scratch({}),
                    .matrix = scratch({blocking.size, blocking.size}),
                    .diagonal = scratch({blocking.size}),
                    .basis = scratch({blocking.size, blocking.size}),
                    .rotations = scratch({blocking.pairs, 2 * blocking.band, 2 * blocking.band})});
    const int a = problem.a.slot;
    const int largest = jacobi->largest.slot;
    const int negligible = jacobi->negligible.slot;
    const int matrix = jacobi->matrix.slot;
    const int diagonal = jacobi->diagonal.slot;
    const int basis = jacobi->basis.slot;
    const int rotations = jacobi->rotations.slot;
    const auto step = [&](const char* name, Grid (BlockJacobi::*kernel)() const, const std::vector<int>& reads,
                          const std::vector<int>& writes) {
      graph::Step made{.reads = reads, .writes = writes, .series = std::make_shared<graph::Step::Series>()};
      made.set_kernel(name, [jacobi, kernel] { return ((*jacobi).*kernel)(); });
      return made;
    };

    const graph::Step judge = step("eigh_judge", &BlockJacobi::judge, {largest, matrix}, {negligible, diagonal});
    graph::Step solve = step("eigh_solve", &BlockJacobi::solve, {negligible}, {matrix, rotations});
    graph::Step update = step("eigh_update", &BlockJacobi::update, {negligible, rotations}, {matrix, basis});
    scheduler.add(step("eigh_survey", &BlockJacobi::survey, {a}, {largest, negligible}));
    scheduler.add(step("eigh_prepare", &BlockJacobi::prepare, {a, largest}, {matrix, basis}));
    scheduler.add(judge);
    for (std::int32_t turn = 0; turn < blocking.sweeps * blocking.rounds; ++turn) {
      solve.turn = update.turn = turn;
      scheduler.add(solve);
      scheduler.add(update);
      if ((turn + 1) % blocking.rounds == 0) scheduler.add(judge);
    }
    scheduler.add(step("eigh_finish", &BlockJacobi::finish, {negligible, diagonal, basis},
                       {problem.values.slot, problem.vectors.slot}));
  }
};

Shape batch_shape(const char* name, const Tensor& a) {
  require(a.ndim() >= 2, name, ": a needs at least 2 axes, but has shape ", a.shape());
  require(is_floating(a.dtype()), name, ": a must be floats, not ", a.dtype());
  return {a.shape().begin(), a.shape().end() - 2};
}

/// An argument of `givens_rotate`, with an axis of 1 for the rows and one for the columns.
Tensor for_each_matrix(const char* argument, const Tensor& x, const Shape& batch) {
  const Tensor spread = broadcast(str("givens_rotate: ", argument), x.size() == 1 ? reshape(x, {}) : x, batch);
  return expand_dims(expand_dims(spread, -1), -1);
}

/// `index` counted from the start of `columns`.
Tensor column_index(const char* argument, const TensorLike& index, const Shape& batch, std::int64_t columns) {
  const Tensor* tensor = index.tensor();
  const Dtype dtype = tensor != nullptr ? tensor->dtype() : index.scalar()->dtype();
  require(is_integer(dtype), "givens_rotate: ", argument, " must be an integer, not ", dtype);
  const std::string message = str("givens_rotate: ", argument, " is {}, and a has {} columns");
  const auto resolve = [message](const std::vector<lang::Tile>& tiles) {
    const lang::Tile given = lang::astype(tiles[0], int64);
    const lang::Tile counted = lang::where(tiles[0] < 0, given + tiles[1], given);
    lang::check(counted >= 0 && counted < tiles[1], message, {given, tiles[1]});
    return counted;
  };
  const Tensor given = for_each_matrix(argument, tensor != nullptr ? *tensor : constant(*index.scalar(), dtype), batch);
  return elementwise(str("givens_rotate_", argument), {given, constant(columns, int64)}, int64, {resolve});
}

}  // namespace

std::pair<Tensor, Tensor> eigh(const Tensor& a, const EighOptions& options) {
  Shape values_shape = batch_shape("eigh", a);
  const std::int64_t n = a.shape(-1);
  require(a.shape(-2) == n, "eigh: a must be square in its last two axes, but has shape ", a.shape());
  if (is_narrow_float(a.dtype())) fail(ErrorCode::unsupported, "eigh: a must be float32 or float64, not ", a.dtype());
  const std::int64_t batch = element_count(values_shape);
  values_shape.push_back(n);
  const Tensor lower = reshape(options.uplo == Triangle::lower ? a : matrix_transpose(a), {batch, n, n});
  const std::vector<Tensor> results =
      apply(std::make_shared<Eigh>(), {lower}, {{a.dtype(), {batch, n}}, {a.dtype(), {batch, n, n}}});
  return {reshape(results[0], values_shape), reshape(results[1], a.shape())};
}

Tensor givens_rotate(const Tensor& a, const TensorLike& p, const TensorLike& q, const TensorLike& c,
                     const TensorLike& s) {
  const char* const name = "givens_rotate";
  const Shape batch = batch_shape(name, a);
  const std::int64_t columns = a.shape(-1);
  require(columns >= 2, name, ": a needs at least 2 columns, but has shape ", a.shape());
  const Tensor first = column_index("p", p, batch, columns);
  const auto distinct = [](const std::vector<lang::Tile>& tiles) {
    lang::check(tiles[0] != tiles[1], "givens_rotate: p and q are both column {}", {tiles[0]});
    return tiles[1];
  };
  const Tensor second =
      elementwise("givens_rotate_distinct", {first, column_index("q", q, batch, columns)}, int64, {distinct});

  const std::vector<Tensor> numbers = meet(name, Domain::floats, {astype(a, widened(a.dtype())), c, s});
  const std::optional<Device> device = common_device(name, {a, first, second, numbers[1], numbers[2]});
  const Tensor cos = for_each_matrix("c", numbers[1], batch);
  const Tensor sin = for_each_matrix("s", numbers[2], batch);
  const Tensor x = take_along_axis(numbers[0], first, {.mode = IndexMode::drop});
  const Tensor y = take_along_axis(numbers[0], second, {.mode = IndexMode::drop});
  const Tensor column = positions({columns}, device);
  const Tensor rotated = where(column == first, cos * x - sin * y, where(column == second, sin * x + cos * y, a));
  return astype(rotated, a.dtype());
}

std::tuple<Tensor, Tensor, Tensor> max_offdiagonal(const Tensor& a) {
  batch_shape("max_offdiagonal", a);
  const std::int64_t rows = a.shape(-2);
  const std::int64_t columns = a.shape(-1);
  require(rows >= 1 && columns >= 2, "max_offdiagonal: a of shape ", a.shape(), " has nothing above its diagonal");
  const Tensor above = positions({rows, 1}, a.device()) < positions({columns}, a.device());
  // Each reduction has an operand of its own making, so that neither needs it in memory.
  const Tensor position = argmax(where(above, abs(a), -1), {.axis = {-2, -1}});
  const Tensor value = max(where(above, abs(a), 0), {.axis = {-2, -1}});
  return {value, floor_divide(position, columns), remainder(position, columns)};
}

}  // namespace tegula::linalg
