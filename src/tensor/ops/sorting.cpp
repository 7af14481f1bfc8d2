#include "tensor/ops/sorting.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "core/bits.h"
#include "core/extent.h"
#include "kernels/schedule/sort.h"
#include "lang/ordering.h"
#include "tegula/ops.h"
#include "tensor/apply.h"
#include "tensor/ops/cumsum.h"
#include "tensor/transforms/rules.h"

namespace tegula {

using namespace tensor;

namespace {

/// Runs `pass` with new arrays of `length` for its results, and makes those what `sort` reads.
void add_early_pass(Launches& launches, kernels::Sort& sort, std::int64_t length, Dtype key_dtype, Dtype payload_dtype,
                    const std::function<void(const kernels::Sort&)>& pass) {
  kernels::Sort early = sort;
  sort.shape[1] = length;
  sort.keys = source_of(early.sorted_keys.emplace(launches.scratch(key_dtype, sort.shape)));
  if (sort.sorted_payload)
    sort.payload = source_of(early.sorted_payload.emplace(launches.scratch(payload_dtype, sort.shape)));
  pass(early);
}

void add_digit_pass(Launches& launches, const kernels::Sort& sort, kernels::Digit digit) {
  const Shape shape{sort.shape[0], ceil_div(sort.shape[1], tile_length(sort, launches.target())), digit.values()};
  const lang::Operand counts = launches.scratch(int32, shape);
  const lang::Operand running_counts = launches.scratch(position_dtype(sort.shape[1]), shape);
  launches.add("sort_counts", [&] { return count_digits(sort, digit, counts); });
  add_cumsum(launches, counts, running_counts);
  launches.add("sort_by_digit", [&] { return sort_by_digit(sort, digit, running_counts); });
}

}  // namespace

kernels::Source tensor::source_of(const lang::Operand& array) {
  return [array](const kernels::Window& window) { return load(lang::input(array), window.origin, window.extent); };
}

void tensor::add_sort(Launches& launches, kernels::Sort sort, Dtype key_dtype, Dtype payload_dtype) {
  sort.itemsize = std::max(itemsize(key_dtype), itemsize(payload_dtype));
  const std::int64_t tile = tile_length(sort, launches.target());
  const std::int64_t kept = (sort.sorted_keys ? sort.sorted_keys : sort.sorted_payload)->shape[1];
  // If few are wanted, only the best of each tile go on.
  while (sort.shape[1] > tile && kept <= tile / 4) {
    const std::int64_t length = sort.shape[1] / tile * kept + std::min(sort.shape[1] % tile, kept);
    add_early_pass(launches, sort, length, key_dtype, payload_dtype, [&](const kernels::Sort& early) {
      launches.add("sort_tiles", [&] { return sort_tiles(early, kept); });
    });
  }
  if (sort.shape[1] <= tile) return launches.add("sort", [&] { return sort_tiles(sort, kept); });

  const std::vector<kernels::Digit> digits = choose_digits(sort, launches.target());
  for (const kernels::Digit digit : std::span(digits).first(digits.size() - 1)) {
    add_early_pass(launches, sort, sort.shape[1], key_dtype, payload_dtype,
                   [&](const kernels::Sort& early) { add_digit_pass(launches, early, digit); });
  }
  add_digit_pass(launches, sort, digits.back());
}

namespace {

/// The first `kept` of a sorted row lie in the `kept` runs whose own first keys come first. This adds the launches that
/// find those runs, and makes them, in their order, the rows of `sort`.
void select_runs(Launches& launches, kernels::Sort& sort, const lang::Operand& keys, std::int64_t kept,
                 std::int64_t run) {
  const Shape few{keys.shape[0], kept};
  const Dtype bits = itemsize(keys.dtype) == 8 ? uint64 : uint32;
  const lang::Operand leaders = launches.scratch(bits, {few[0], ceil_div(keys.shape[1], run)});
  const lang::Operand best = launches.scratch(int32, few), in_order = launches.scratch(int32, few);
  launches.add("sort_leaders", [&] { return find_leaders(sort, run, leaders); });
  add_sort(launches, {.shape = leaders.shape, .keys = source_of(leaders), .bits = sort.bits, .sorted_payload = best},
           bits, int32);
  add_sort(launches, {.shape = few, .keys = source_of(best), .bits = 32, .sorted_keys = in_order}, int32, int32);

  sort.shape[1] = kept * run;
  sort.payload = [=](const kernels::Window& window) {
    const lang::Tile place = window.origin[1] + lang::iota(window.extent, -1);
    return load(lang::input(in_order), {window.origin[0], place >> exact_log2(run)}, window.extent) * run +
           (place & (run - 1));
  };
  // The last run of a row may be short. What fills it up sorts last.
  const Scalar last = sort.descending           ? lowest(keys.dtype)
                      : is_floating(keys.dtype) ? Scalar(NAN)
                                                : highest(keys.dtype);
  sort.keys = [=, columns = sort.payload](const kernels::Window& window) {
    return load(lang::input(keys), {window.origin[0], columns(window)}, window.extent, {.fill = last});
  };
}

/// Its results are the first values of each sorted row of a matrix, and their positions.
class SortRows : public graph::Primitive {
 public:
  explicit SortRows(bool descending) : descending_(descending) {}

  std::string name() const override { return "sort"; }
  std::string parameters() const override { return descending_ ? "descending" : ""; }

  void schedule(const graph::Op& op, graph::Scheduler& scheduler) const override {
    Launches launches(scheduler);
    const auto if_needed = [&](int value) {
      return scheduler.facts(value).stored ? std::optional(launches.result(value)) : std::nullopt;
    };
    const lang::Operand keys = launches.input(op.inputs[0]);
    kernels::Sort sort{.shape = keys.shape,
                       .keys = source_of(keys),
                       .bits = lang::ordered_bit_count(keys.dtype),
                       .descending = descending_,
                       .sorted_keys = if_needed(op.results[0]),
                       .sorted_payload = if_needed(op.results[1])};
    const std::int64_t kept = scheduler.type(op.results[0]).shape[1];
    if (const std::int64_t run = choose_selection_run(sort, kept, scheduler.target()); run > 0) {
      select_runs(launches, sort, keys, kept, run);
    }
    add_sort(launches, sort, keys.dtype, position_dtype(keys.shape[1]));
  }

  std::vector<Tensor> vjp(const Backward& call) const override {
    const Tensor& x = call.inputs[0];
    return {scatter_add(zeros_as(x, x.shape()), call.results[1], call.cotangents[0], {1, IndexMode::drop})};
  }

  std::vector<Tensor> batch(const Batch& call) const override { return batch_along_first_axis(call); }

 private:
  bool descending_;
};

TopK first_sorted(const Tensor& x, int axis, std::int64_t count, bool descending) {
  const Tensor lines = swapaxes(x, axis, -1);
  Shape shape = lines.shape();
  shape.back() = count;
  const Shape matrix{around_axis(shape, x.ndim() - 1)[0], count};
  const std::optional<Device> device = common_device("sort", {x});
  const std::vector<Tensor> results =
      element_count(shape) == 0
          ? std::vector{constant(0, x.dtype(), matrix, device), constant(0, int64, matrix, device)}
          : apply(std::make_shared<SortRows>(descending), {reshape(lines, {matrix[0], x.shape(axis)})},
                  {{x.dtype(), matrix}, {int64, matrix}});
  return {swapaxes(reshape(results[0], shape), axis, -1), swapaxes(reshape(results[1], shape), axis, -1)};
}

TopK all_sorted(const char* name, const Tensor& x, const SortOptions& options) {
  const int axis = resolve_axis(name, options.axis, x.ndim());
  return first_sorted(x, axis, x.shape(axis), options.descending);
}

}  // namespace

Tensor sort(const Tensor& x, const SortOptions& options) { return all_sorted("sort", x, options).values; }

Tensor argsort(const Tensor& x, const SortOptions& options) { return all_sorted("argsort", x, options).indices; }

TopK top_k(const Tensor& x, std::int64_t k, const TopKOptions& options) {
  const int axis = resolve_axis("top_k", options.axis, x.ndim());
  require(k >= 0 && k <= x.shape(axis), "top_k: k is ", k, ", but axis ", options.axis, " of shape ", x.shape(),
          " has ", x.shape(axis), " elements");
  return first_sorted(x, axis, k, options.largest);
}

}  // namespace tegula
