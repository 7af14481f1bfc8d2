#include "graph/scheduler.h"

#include <algorithm>
#include <utility>

#include "core/extent.h"

namespace tegula::graph {

using kernels::Formula;
using lang::Operand;

namespace {

/// Puts the axes of `map` in the order in which it first reads one of `values`, so that it may follow a transpose.
void align_axes(kernels::Map& map, const std::vector<int>& values) {
  for (const Operand& array : map.formula.memory()) {
    if (std::ranges::count(values, array.slot) == 0 || array.shape != map.formula.shape) continue;
    std::vector<int> axes = kernels::axis_range(0, static_cast<int>(array.shape.size()));
    kernels::sort_by_stride(axes, array);
    kernels::Regrouping order;
    for (const int axis : axes) order.push_back({axis});
    return map.regroup(order);
  }
}

/// Turns the loads of `values`, each whole and in order, into given tiles, and gives `map` their `shape`.
bool make_epilogue(kernels::Map& map, const std::vector<int>& values, const Shape& shape) {
  if (map.formula.reduces_rows() || element_count(map.formula.shape) != element_count(shape)) return false;
  align_axes(map, values);
  for (Formula::Term& term : map.formula.terms) {
    const auto* load = std::get_if<Formula::Load>(&term.kind);
    if (load == nullptr || layout_of(load->array) != Layout::row_major(map.formula.shape)) continue;
    const auto given = std::ranges::find(values, load->array.slot);
    if (given != values.end()) term.kind = Formula::Given{static_cast<int>(given - values.begin())};
  }
  for (Operand* array : map.arrays()) {
    const std::optional<Operand> moved = reshaped(*array, shape);
    if (!moved) return false;
    *array = *moved;
  }
  for (Operand& output : map.outputs) output = plain_operand(output.slot, output.dtype, layout_of(output));
  map.formula.shape = shape;
  return true;
}

/// Makes `map`, whose one output is all of `value`, also store the results of `follower`, if those follow from the
/// same elements of `value` and from nothing else.
bool join_follower(kernels::Map& map, int value, kernels::Map follower) {
  const Layout dense = Layout::row_major(map.formula.shape);
  if (!follower.shifts.empty() || !make_epilogue(follower, {value}, map.formula.shape)) return false;
  const auto is_dense = [&](const Operand& output) { return layout_of(output) == dense; };
  if (!follower.sources().empty() || !std::ranges::all_of(follower.outputs, is_dense)) return false;

  std::vector<int> numbers;
  for (Formula::Term& term : follower.formula.terms) {
    for (int& argument : term.arguments) argument = numbers[argument];
    const bool given = std::holds_alternative<Formula::Given>(term.kind);
    numbers.push_back(given ? map.formula.results.front() : map.formula.add(std::move(term)));
  }
  for (const int result : follower.formula.results) map.formula.results.push_back(numbers[result]);
  map.outputs.insert(map.outputs.end(), follower.outputs.begin(), follower.outputs.end());
  return true;
}

/// The one of `readers` that runs before all the others.
std::optional<int> first_reader(const std::vector<int>& readers, const std::vector<Step>& steps) {
  const auto place = [&](int reader) { return reader < 0 ? INT32_MAX : steps[reader].ops.back(); };
  const auto first = std::ranges::min_element(readers, {}, place);
  if (first == readers.end() || *first < 0 || std::ranges::count(readers, place(*first), place) > 1) return {};
  return *first;
}

}  // namespace

Operand plain_operand(int slot, Dtype dtype, const Layout& layout) {
  Operand operand{slot, dtype, layout.shape, layout.strides, layout.offset};
  const std::int64_t beyond = round_up(layout.end() - layout.begin(), 16);
  for (std::size_t axis = 0; axis < layout.shape.size(); ++axis) {
    if (layout.shape[axis] <= 1) operand.strides[axis] = axis + 1 == layout.shape.size() ? 1 : beyond;
  }
  return operand;
}

Schedule schedule(const Graph& graph, const Target& target) {
  Scheduler scheduler(graph, target);
  const auto is_needed = [&](int value) { return scheduler.facts(value).stored && graph.types[value].bytes() > 0; };
  for (scheduler.current_ = static_cast<int>(graph.ops.size()) - 1; scheduler.current_ >= 0; --scheduler.current_) {
    const Op& op = graph.ops[scheduler.current_];
    if (std::ranges::any_of(op.results, is_needed)) op.primitive->schedule(op, scheduler);
  }
  std::erase_if(scheduler.steps_, [](const Step& step) { return step.writes.empty(); });
  std::ranges::stable_sort(scheduler.steps_, {}, [](const Step& step) { return step.ops.back(); });
  return {std::move(scheduler.types_), std::move(scheduler.steps_)};
}

Scheduler::Scheduler(const Graph& graph, const Target& target)
    : graph_(graph), target_(target), types_(graph.types), facts_(analyze(graph)), readers_(types_.size()) {
  for (const int output : graph.outputs) readers_[output].push_back(-1);
}

int Scheduler::add_scratch(Type type) {
  types_.push_back(std::move(type));
  facts_.emplace_back();
  readers_.emplace_back();
  return static_cast<int>(types_.size()) - 1;
}

bool Scheduler::may_overwrite(int value) const {
  const auto is_lent = [&](const Graph::Input& input) { return input.value == value && !input.donated; };
  return readers_[value].empty() && std::ranges::none_of(graph_.inputs, is_lent);
}

int Scheduler::bindings_left(const std::vector<Operand>& arrays) const {
  return usable_bindings(target_) - count_bindings(arrays, target_);
}

Fused Scheduler::fuse(const std::vector<Use>& roots, const FusionOptions& options) const {
  return graph::fuse(graph_, facts_, target_, roots, options);
}

Step Scheduler::write(const Use& source, const Use& destination, std::vector<kernels::Map::Shift> shifts) const {
  const kernels::Map bare{.outputs = {operand(destination)}, .shifts = shifts};
  const FusionOptions options{.bindings = bindings_left(bare.destinations()) - static_cast<int>(shifts.size()),
                              .row_reductions = true,
                              .force_roots = source.value == destination.value};
  return write(fuse({source}, options), destination, std::move(shifts));
}

Step Scheduler::write(Fused fused, const Use& destination, std::vector<kernels::Map::Shift> shifts) const {
  // Fusion only splits axes, which strides can always express.
  const Operand output = reshaped(operand(destination), fused.formula.shape).value_or(Operand{});
  Step step = Step::of_map(op(current_).primitive->name(), {std::move(fused.formula), {output}, std::move(shifts)});
  step.ops = std::move(fused.ops);
  step.sole_reads = std::move(fused.sole_loads);
  return step;
}

std::optional<int> Scheduler::sole_reader(int value) const {
  const std::vector<int>& readers = readers_[value];
  if (readers.size() != 1 || readers.front() < 0 || steps_[readers.front()].maps.empty()) return {};
  return readers.front();
}

std::vector<int> Scheduler::read_together(int value) const {
  std::vector<int> values{value};
  if (const std::optional<int> reader = sole_reader(value)) {
    for (const int other : steps_[*reader].sole_reads) {
      if (other < value && sole_reader(other) == reader) values.push_back(other);
    }
  }
  return values;
}

std::optional<Step> Scheduler::take_reader(const std::vector<int>& values, const Shape& shape, int bindings) {
  std::optional<int> reader;
  for (const int value : values) {
    if (!facts_[value].stored) continue;
    if (!sole_reader(value) || (reader && sole_reader(value) != reader)) return {};
    reader = sole_reader(value);
  }
  if (!reader) return {};
  // The operation then runs where the reader stood, and its other results must still come in time.
  const auto runs_later = [&](int other) { return other < 0 || steps_[other].ops.back() > steps_[*reader].ops.back(); };
  for (const int result : op(current_).results) {
    if (std::ranges::count(values, result) == 0 && !std::ranges::all_of(readers_[result], runs_later)) return {};
  }

  Step& original = steps_[*reader];
  kernels::Map map = original.maps.front();
  if (!make_epilogue(map, values, shape)) return {};
  if (count_bindings(map.sources(), target_) + count_bindings(map.destinations(), target_) > bindings) return {};
  Step step = Step::of_map(original.name, std::move(map));
  step.ops = original.ops;
  step.overwrites = original.overwrites;
  for (const int value : values) {
    const bool overwritten = std::ranges::count(step.overwrites, value, &Step::Overwrite::from) > 0;
    if (overwritten || std::ranges::count(step.reads, value) > 0) return {};
  }

  for (const int value : original.reads) std::erase(readers_[value], *reader);
  for (const Step::Overwrite& overwrite : original.overwrites) std::erase(readers_[overwrite.from], *reader);
  for (const int value : values) {
    facts_[value].stored = false;
    step.ops.push_back(facts_[value].producer);
  }
  original = {};
  return step;
}

Step Scheduler::take_epilogue(const std::vector<int>& values, const Shape& shape, int bindings) {
  if (std::optional<Step> step = take_reader(values, shape, bindings)) return *std::move(step);
  kernels::Map map{.formula = {.shape = shape}};
  for (int i = 0; i < std::ssize(values); ++i) {
    if (!facts_[values[i]].stored) continue;
    map.formula.results.push_back(map.formula.add({Formula::Given{i}}));
    map.outputs.push_back(operand({values[i], Layout::row_major(shape)}));
  }
  return Step::of_map("", std::move(map));
}

void Scheduler::add(Step step) {
  // A value that is stored, such as one that a derivative needs, can still feed the first map that reads it.
  const int result = op(current_).results.front();
  const bool computes_it = std::holds_alternative<ElementwiseRule>(facts_[result].rule) && step.maps.size() == 1;
  const std::optional<int> first = computes_it ? first_reader(readers_[result], steps_) : std::nullopt;
  if (first && steps_[*first].maps.size() == 1 && steps_[*first].overwrites.empty()) {
    Step& follower = steps_[*first];
    kernels::Map& map = step.maps.front();
    const int bindings = count_bindings(map.outputs, target_) + count_bindings(follower.maps.front().outputs, target_);
    const auto is_whole = [&](int value) { return facts_[value].rule.index() != 0; };
    if (bindings <= bindings_left(map.sources()) && std::ranges::all_of(follower.writes, is_whole) &&
        join_follower(map, result, follower.maps.front())) {
      step.name += '_' + follower.name;
      step.ops.insert(step.ops.end(), follower.ops.begin(), follower.ops.end());
      step.writes.insert(step.writes.end(), follower.writes.begin(), follower.writes.end());
      std::erase(readers_[result], *first);
      follower = {};
    }
  }

  const int number = static_cast<int>(steps_.size());
  const auto note = [&](int value) {
    facts_[value].stored = true;
    if (readers_[value].empty() || readers_[value].back() != number) readers_[value].push_back(number);
  };
  for (const int value : step.reads) note(value);
  for (const Step::Overwrite& overwrite : step.overwrites) note(overwrite.from);
  step.ops.push_back(current_);
  std::ranges::sort(step.ops);
  step.ops.erase(std::ranges::unique(step.ops).begin(), step.ops.end());
  steps_.push_back(std::move(step));
}

}  // namespace tegula::graph
