#include "onnx/runner.h"

#include <algorithm>
#include <atomic>

#include "core/text.h"
#include "onnx/operators.h"
#include "tegula/ops/creation.h"
#include "tegula/random.h"

namespace tegula::onnx {
namespace {

/// Unwinds a node that cannot be traced. Operators have no effects, so it can start again.
struct Cut : std::exception {};

/// Where a segment ends, and what is live there.
struct Exit {
  std::size_t next = 0;
  Scope known;
  Names tensors;
};

/// Shape arithmetic runs here, through the same operators.
Device host() { return {"cpu", {.threads = 1}}; }

std::int64_t next_draw() {
  static std::atomic<std::int64_t> draws = 0;
  return draws++;
}

const Value& look_up(const std::string& name, const Scope& constants, const Scope& scope) {
  const auto constant = constants.find(name);
  return constant != constants.end() ? constant->second : scope.at(name);
}

bool draws_at_random(const Graph& graph) {
  return std::ranges::any_of(graph.nodes, [](const Node& node) {
    return node.op->kind == Operator::random ||
           (node.op->kind == Operator::control &&
            std::ranges::any_of(subgraphs(node), [](const Graph* inner) { return draws_at_random(*inner); }));
  });
}

}  // namespace

/// A call of the `JitCache`. What is known is part of the key, and the rest are arguments.
struct Runner::Segment {
  std::vector<JitCache::Argument> arguments;
  std::string key;
  JitCache::Body body;
};

Runner::Segment Runner::plan(const Graph& graph, std::size_t start, const Scope& scope) const {
  Segment segment{.key = str(start)};
  for (const auto& [name, value] : scope) {
    segment.key += str(':', name.size(), ':', name, value.is_known() ? value.key() : "");
    if (!value.is_known()) segment.arguments.push_back({value.on(device_)});
  }
  const bool draws = draws_at_random(graph);
  if (draws) segment.arguments.insert(segment.arguments.end(), {{next_draw()}, {iterations_}});

  segment.body = [&graph, &scope, start, draws, device = device_](std::vector<Tensor> stand_ins) {
    Scope traced = scope;
    auto stand_in = stand_ins.begin();
    for (auto& [name, value] : traced) {
      if (!value.is_known()) value = *stand_in++;
    }
    Runner runner(device);
    runner.tracing_ = true;
    if (draws) {
      runner.draw_ = *stand_in++;
      runner.iteration_ = *stand_in;
    }
    Exit exit{start};
    const auto traces = [&](const Node& node) {
      try {
        runner.run_node(node, graph.constants, traced);
        return true;
      } catch (const Cut&) {
        return false;
      }
    };
    while (exit.next < graph.nodes.size() && traces(graph.nodes[exit.next])) ++exit.next;

    std::vector<Tensor> tensors;
    for (const auto& [name, value] : traced) {
      if (value.is_known()) {
        exit.known[name] = value;
      } else {
        exit.tensors.push_back(name);
        tensors.push_back(value.on(device));
      }
    }
    // A program without tensors would be given to another device.
    if (tensors.empty()) tensors.push_back(zeros({0}, {.device = device}));
    return JitCache::Results{std::move(tensors), std::move(exit)};
  };
  return segment;
}

std::size_t Runner::run(const Graph& graph, Segment segment, Scope& scope) {
  const JitCache::Results results = graph.programs.call(std::move(segment.arguments), segment.key, segment.body);
  const auto& exit = std::any_cast<const Exit&>(results.structure);
  scope = exit.known;
  for (std::size_t i = 0; i < exit.tensors.size(); ++i) scope[exit.tensors[i]] = results.tensors[i];
  return exit.next;
}

Values Runner::run(const Graph& graph, Scope scope) {
  for (std::size_t next = 0; next < graph.nodes.size(); ++next) {
    if (!tracing_) next = run(graph, plan(graph, next, scope), scope);
    if (next < graph.nodes.size()) run_node(graph.nodes[next], graph.constants, scope);
  }
  Values outputs;
  for (const TensorInfo& output : graph.outputs) outputs.push_back(look_up(output.name, graph.constants, scope));
  return outputs;
}

void Runner::explain(const Graph& graph, const Scope& inputs, const ExplainOptions& options, Explanation& explanation) {
  Scope scope = inputs;
  for (std::size_t next = 0; next < graph.nodes.size(); ++next) {
    Segment segment = plan(graph, next, scope);
    const auto noting_the_exit = [&](std::vector<Tensor> stand_ins) {
      JitCache::Results results = segment.body(std::move(stand_ins));
      next = std::any_cast<const Exit&>(results.structure).next;
      return results;
    };
    const Explanation part = JitCache::explain(segment.arguments, noting_the_exit, options);
    explanation.graph += part.graph;
    explanation.launches += part.launches;
    explanation.arena_bytes = std::max(explanation.arena_bytes, part.arena_bytes);
    for (const Explanation::Kernel& kernel : part.kernels) {
      const auto is_same = [&](const auto& other) {
        return other.name == kernel.name && other.source == kernel.source;
      };
      if (std::ranges::none_of(explanation.kernels, is_same)) explanation.kernels.push_back(kernel);
    }
    if (next == graph.nodes.size()) return;
    explanation.graph += str("cut: ", graph.nodes[next].label(), " is steered from the host\n");
    run(graph, std::move(segment), scope);
    run_node(graph.nodes[next], graph.constants, scope);
  }
}

Values Runner::apply(const Node& node, Values& inputs, const Scope& captured) {
  const auto is_known = [](const Value& value) { return value.is_known() || !value.has_value(); };
  if (node.op->kind == Operator::pure && std::ranges::all_of(inputs, is_known)) {
    // Tensors are lazy, so results that turn out too large for the host have cost nothing yet.
    Call call(node, inputs, captured, *this, host());
    Values results = node.op->function(call);
    if (std::ranges::all_of(results, [](const Value& x) { return x.size() <= Value::max_known_size; })) {
      for (Value& result : results) result = result.read();
      return results;
    }
  }
  Call call(node, inputs, captured, *this, device_);
  return node.op->function(call);
}

void Runner::run_node(const Node& node, const Scope& constants, Scope& scope) try {
  Values inputs;
  for (const std::string& name : node.inputs)
    inputs.push_back(name.empty() ? Value() : look_up(name, constants, scope));
  Scope captured;
  for (const std::string& name : node.captures) captured[name] = look_up(name, constants, scope);

  const Values results = apply(node, inputs, captured);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    // What the node has read or laid out anew, later ones need not.
    const auto entry = scope.find(node.inputs[i]);
    if (entry == scope.end() || (inputs[i].is_known() && inputs[i].size() > Value::max_known_size)) continue;
    entry->second = inputs[i];
  }
  for (const std::string& name : node.dying) scope.erase(name);
  for (std::size_t i = 0; i < node.outputs.size(); ++i) {
    if (node.outputs[i].empty()) continue;
    if (i >= results.size()) refuse("output ", i);
    scope[node.outputs[i]] = results[i];
  }
} catch (const Error& error) {
  fail(error.code(), node.label(), ": ", error.what());
}

void Runner::leave_segment() const {
  if (tracing_) throw Cut();
}

Tensor Runner::random_key() {
  const Tensor of_run = random::fold_in(random::key(0, device_), draw_ ? TensorLike(*draw_) : next_draw());
  return random::fold_in(of_run, keys_taken_++);
}

Tensor Runner::seeded_key(std::uint64_t seed) const {
  return random::fold_in(random::key(seed, device_), iteration_ ? TensorLike(*iteration_) : iterations_);
}

}  // namespace tegula::onnx
