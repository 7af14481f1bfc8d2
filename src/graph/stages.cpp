#include "graph/stages.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <set>

#include "core/extent.h"
#include "core/text.h"
#include "graph/scheduler.h"

namespace tegula::graph {
namespace {

using Call = Stage::Call;
using Kind = Control::Kind;

/// Every array starts on a multiple of this many bytes, and so must each row of a scan.
constexpr std::int64_t alignment = 16;

/// Puts its first input in a layout of its result, which takes the memory of the second if there is one.
class Store : public Primitive {
 public:
  explicit Store(Layout destination) : destination_(std::move(destination)) {}

  std::string name() const override { return "store"; }
  std::string parameters() const override {
    return destination_.is_row_major() ? "" : str("strides ", destination_.strides);
  }
  void schedule(const Op& op, Scheduler& scheduler) const override {
    Step step = scheduler.write(op.inputs[0], {op.results[0], destination_});
    if (op.inputs.size() > 1) step.overwrites.push_back({op.inputs[1].value, op.results[0]});
    scheduler.add(std::move(step));
  }

 private:
  Layout destination_;
};

int add_value(Graph& graph, Type type) {
  graph.types.push_back(std::move(type));
  return static_cast<int>(graph.types.size()) - 1;
}

Type type_of(const Graph& graph, const Use& use) { return {graph.types[use.value].dtype, use.layout.shape}; }

Op store(std::vector<Use> inputs, int result) {
  return {std::make_shared<Store>(Layout::row_major(inputs[0].layout.shape)), std::move(inputs), {result}};
}

/// Gives a new value with the elements of `source`.
int add_store(Graph& graph, const Use& source) {
  return graph.ops.emplace_back(store({source}, add_value(graph, type_of(graph, source)))).results[0];
}

bool starts_its_value(const Use& use) { return use.layout.is_row_major() && use.layout.offset == 0; }

Type row_of(const Type& type) { return {type.dtype, Shape(type.shape.begin() + 1, type.shape.end())}; }

std::int64_t row_stride(const Type& type) { return round_up(row_of(type).bytes(), alignment); }

Layout with_aligned_rows(const Type& type) {
  Layout layout = Layout::row_major(type.shape);
  layout.strides[0] = row_stride(type) / itemsize(type.dtype);
  return Layout::of(layout.shape, layout.strides);
}

/// Making such a value again costs less than passing it on.
bool is_generated(const Op& op) { return op.inputs.empty() && op.primitive->fusion_rule().index() != 0; }

/// The part of `ops` that `outputs` need, as a graph of its own. Its slots are the values' old numbers.
Call extract(const std::vector<Type>& types, const std::vector<const Op*>& ops, const std::vector<int>& outputs) {
  std::set<int> missing(outputs.begin(), outputs.end());
  std::vector<const Op*> kept;
  for (const Op* op : ops | std::views::reverse) {
    if (std::ranges::none_of(op->results, [&](int value) { return missing.contains(value); })) continue;
    for (const int result : op->results) missing.erase(result);
    for (const Use& input : op->inputs) missing.insert(input.value);
    kept.push_back(op);
  }

  Call call{.inputs = {missing.begin(), missing.end()}, .outputs = outputs};
  std::map<int, int> numbers;
  const auto renumber = [&](int value) { return numbers[value] = add_value(call.graph, types[value]); };
  for (const int input : call.inputs) call.graph.inputs.push_back({renumber(input)});
  for (const Op* original : kept | std::views::reverse) {
    Op& op = call.graph.ops.emplace_back(*original);
    for (Use& input : op.inputs) input.value = numbers.at(input.value);
    for (int& result : op.results) result = renumber(result);
  }
  for (const int output : outputs) call.graph.outputs.push_back(numbers.at(output));
  return call;
}

Call extract(const Graph& graph, const std::vector<int>& outputs) {
  std::vector<const Op*> ops;
  ops.reserve(graph.ops.size());
  for (const Op& op : graph.ops) ops.push_back(&op);
  return extract(graph.types, ops, outputs);
}

/// The region's input that stands behind an input of its body.
int source_of(const Region::Body& body, int value) {
  return body.sources[std::ranges::find(body.graph.inputs, value, &Graph::Input::value) - body.graph.inputs.begin()];
}

/// Which inputs and results of a region take part in what is needed of it.
struct Liveness {
  std::vector<bool> inputs, results;

  Liveness(const Op& op, const Region& region, const std::vector<bool>& needed) : inputs(op.inputs.size()) {
    const Control& control = region.control();
    for (const int result : op.results) results.push_back(needed[result]);
    if (control.kind == Kind::branch) inputs[0] = true;
    if (control.kind == Kind::loop) follow(region.bodies()[1], {true});
    const auto stepping = std::span(region.bodies()).first(control.kind == Kind::branch ? 2 : 1);
    for (std::vector<bool> before; before != results;) {
      before = results;
      for (const Region::Body& body : stepping) follow(body, results);
      for (int i = 0; i < control.carries; ++i) inputs[i] = results[i] = inputs[i] || results[i];
    }
  }

  void follow(const Region::Body& body, const std::vector<bool>& wanted) {
    std::vector<int> values;
    for (std::size_t i = 0; i < wanted.size(); ++i) {
      if (wanted[i]) values.push_back(body.results[i].value);
    }
    for (const int input : extract(body.graph, values).inputs) inputs[source_of(body, input)] = true;
  }
};

class Cutter {
 public:
  explicit Cutter(const Graph& graph) : graph_(graph), between_{.types = graph.types} {}

  Stages run() {
    std::vector<bool> needed(graph_.types.size());
    for (const int output : graph_.outputs) needed[output] = true;
    std::vector<std::pair<const Op*, std::optional<Liveness>>> live;
    for (const Op& op : graph_.ops | std::views::reverse) {
      if (std::ranges::none_of(op.results, [&](int value) { return needed[value]; })) continue;
      std::optional<Liveness>& liveness = live.emplace_back(&op, std::nullopt).second;
      if (const Region* region = as_region(op)) liveness.emplace(op, *region, needed);
      for (std::size_t i = 0; i < op.inputs.size(); ++i) {
        if (!liveness || liveness->inputs[i]) needed[op.inputs[i].value] = true;
      }
    }
    for (const auto& [op, liveness] : live | std::views::reverse) {
      if (liveness) {
        add_region(*op, *liveness);
      } else {
        (is_generated(*op) ? generators_ : between_.ops).push_back(*op);
      }
    }
    end_run();
    return finish();
  }

 private:
  void end_run() { runs_.push_back(std::exchange(between_.ops, {})); }

  /// The slot that holds `input` in row-major order.
  int slot_for(const Use& input) { return starts_its_value(input) ? input.value : add_store(between_, input); }

  Stage::Rows rows_of(int array, const Type& type) {
    return {array, add_value(between_, row_of(type)), row_stride(type)};
  }

  Stage::Rows scanned_rows(const Use& input) {
    const Type type = type_of(between_, input);
    const Layout layout = with_aligned_rows(type);
    if (layout.is_row_major()) return rows_of(slot_for(input), type);
    const int padded = add_value(between_, {type.dtype, {layout.end()}});
    between_.ops.push_back({std::make_shared<Store>(layout), {input}, {padded}});
    return rows_of(padded, type);
  }

  void add_region(const Op& op, const Liveness& live) {
    const Region& region = *as_region(op);
    const Control& control = region.control();
    Stage stage{control};
    std::vector<int> inputs(op.inputs.size(), -1), results(op.results.size(), -1);  // Their slots.
    for (int i = 0; i < std::ssize(inputs); ++i) {
      if (!live.inputs[i]) continue;
      if (i < control.carries) {
        // The loop writes over its carries, so each starts as a copy.
        between_.ops.push_back(store({op.inputs[i]}, inputs[i] = op.results[i]));
      } else if (i < control.carries + control.scanned) {
        inputs[i] = stage.scanned.emplace_back(scanned_rows(op.inputs[i])).row;
      } else {
        inputs[i] = slot_for(op.inputs[i]);
      }
    }
    end_run();
    for (int i = 0; i < std::ssize(results); ++i) {
      if (!live.results[i]) continue;
      results[i] = op.results[i];
      if (control.kind != Kind::scan || i < control.carries) continue;
      const Type type = between_.types[op.results[i]];
      const Layout layout = with_aligned_rows(type);
      const int array = layout.is_row_major() ? op.results[i] : add_value(between_, {type.dtype, {layout.end()}});
      if (array != op.results[i]) between_.ops.push_back(store({{array, layout}}, op.results[i]));
      results[i] = stage.stacked.emplace_back(rows_of(array, type)).row;
    }

    stage.calls.push_back(call_of(region.bodies()[0], control, inputs, results));
    if (control.kind == Kind::branch) {
      stage.predicate = inputs[0];
      stage.calls.push_back(call_of(region.bodies()[1], control, inputs, results));
    } else if (control.kind == Kind::loop) {
      stage.predicate = add_value(between_, {bool_, {}});
      stage.calls.push_back(call_of(region.bodies()[1], {}, inputs, {stage.predicate}));
    }
    regions_.push_back(std::move(stage));
  }

  /// `body` between the slots of its region's `inputs` and `results`.
  static Call call_of(const Region::Body& body, const Control& control, const std::vector<int>& inputs,
                      const std::vector<int>& results) {
    Graph graph = body.graph;
    std::map<int, int> slots;  // By input of the graph.
    for (std::size_t i = 0; i < graph.inputs.size(); ++i) slots[graph.inputs[i].value] = inputs[body.sources[i]];
    std::vector<int> values, outputs;
    for (int i = 0; i < std::ssize(results); ++i) {
      if (results[i] < 0) continue;
      const Use& result = body.results[i];
      const bool is_whole =
          starts_its_value(result) && type_of(graph, result).bytes() == graph.types[result.value].bytes();
      const auto input = slots.find(result.value);
      if (is_whole && input != slots.end() && input->second == results[i]) continue;
      if (control.kind == Kind::scan && i >= control.carries) {
        const int row = add_value(graph, type_of(graph, result));
        slots[row] = results[i];
        graph.ops.push_back(store({result, {row, Layout::row_major(result.layout.shape)}},
                                  values.emplace_back(add_value(graph, type_of(graph, result)))));
      } else {
        const bool is_own = is_whole && input == slots.end() && std::ranges::count(values, result.value) == 0;
        values.push_back(is_own ? result.value : add_store(graph, result));
      }
      outputs.push_back(results[i]);
    }

    Call call = extract(graph, values);
    for (std::size_t i = 0; i < call.inputs.size(); ++i) {
      call.inputs[i] = slots.at(call.inputs[i]);
      call.graph.inputs[i].donated = std::ranges::count(outputs, call.inputs[i]) > 0;
    }
    call.outputs = std::move(outputs);
    return call;
  }

  static std::set<int> slots_of(const Stage& stage) {
    std::set<int> slots;
    for (const Call& call : stage.calls) {
      slots.insert(call.inputs.begin(), call.inputs.end());
      slots.insert(call.outputs.begin(), call.outputs.end());
    }
    for (const auto* arrays : {&stage.scanned, &stage.stacked}) {
      for (const Stage::Rows& rows : *arrays) slots.insert({rows.array, rows.row});
    }
    if (stage.predicate >= 0) slots.insert(stage.predicate);
    return slots;
  }

  /// The stage of `run`, which must give those of its results that are `wanted`. A generated value is given only to
  /// whoever cannot make it again: the regions and the caller.
  Stage stage_of(const std::vector<Op>& run, const std::set<int>& wanted) {
    std::vector<const Op*> ops;
    std::vector<int> outputs;
    for (const std::vector<Op>* list : {&std::as_const(generators_), &run}) {
      for (const Op& op : *list) {
        ops.push_back(&op);
        if (list != &run && &run != &runs_.front()) continue;
        std::ranges::copy_if(op.results, std::back_inserter(outputs),
                             [&](int value) { return wanted.contains(value); });
      }
    }
    return {.calls = {extract(between_.types, ops, outputs)}};
  }

  /// Goes backwards, so that it knows what the later stages need.
  Stages finish() {
    std::set<int> lent;
    for (const Graph::Input& input : graph_.inputs) {
      if (!input.donated) lent.insert(input.value);
    }
    std::set<int> wanted(graph_.outputs.begin(), graph_.outputs.end());
    std::vector<Stage> stages;
    const auto prepend = [&](Stage stage) {
      for (const int slot : slots_of(stage)) {
        if (wanted.insert(slot).second) stage.released.push_back(slot);
      }
      stages.push_back(std::move(stage));
    };
    for (std::size_t i = runs_.size(); i-- > 0;) {
      Stage stage = stage_of(runs_[i], wanted);
      Call& call = stage.calls.front();
      for (std::size_t j = 0; j < call.inputs.size(); ++j) {
        call.graph.inputs[j].donated = !wanted.contains(call.inputs[j]) && !lent.contains(call.inputs[j]);
      }
      if (!call.outputs.empty()) prepend(std::move(stage));
      if (i > 0) prepend(std::move(regions_[i - 1]));
    }
    std::ranges::reverse(stages);
    return {std::move(stages), static_cast<int>(between_.types.size())};
  }

  const Graph& graph_;
  Graph between_;                      // The types of all slots, and the operations since the last region.
  std::vector<Op> generators_;         // Any run may repeat these.
  std::vector<std::vector<Op>> runs_;  // Before each region, and after the last.
  std::vector<Stage> regions_;
};

}  // namespace

Stages cut_at_regions(const Graph& graph) { return Cutter(graph).run(); }

}  // namespace tegula::graph
