#include "graph/fusion.h"

#include <algorithm>
#include <map>

#include "core/extent.h"
#include "graph/rules.h"

namespace tegula::graph {

using kernels::Formula;

namespace {

constexpr int load_cost = 2;
/// Computing this much again costs less than a store and a load.
constexpr int cheap = 4;
/// More arrays than this gain little from sharing a kernel, and their sizes and strides crowd its parameters.
constexpr int most_bindings = 24;
/// Bounds the time to compile a kernel.
constexpr std::size_t most_terms = 160;
/// A kernel of this few elements costs no more than its launch, whatever it computes twice.
constexpr std::int64_t few_elements = 1 << 14;
/// Longer rows gain nothing from a cache, and one block each would leave the device idle.
constexpr std::int64_t longest_fused_row = 1 << 18;

int count_bindings(const Layout& layout, Dtype dtype, const Target& target) {
  const std::int64_t bytes = (layout.end() - layout.begin()) * itemsize(dtype);
  return bytes <= target.max_binding_bytes ? 1 : static_cast<int>(ceil_div(bytes, target.max_binding_bytes));
}

/// Grows a formula back from its roots. It takes later values first, so that it has seen all the uses of each.
class Fuser {
 public:
  Fuser(const Graph& graph, const std::vector<ValueFacts>& facts, const Target& target, const FusionOptions& options)
      : graph_(graph), facts_(facts), target_(target), options_(options) {}

  Fused run(const std::vector<Use>& roots) {
    shape_ = roots.front().layout.shape;
    std::vector<int> results;
    for (const Use& root : roots) {
      results.push_back(term_for(root));
      ++frontier_[root.value].uses;
      frontier_[root.value].forced = options_.force_roots;
    }
    while (!frontier_.empty()) {
      const auto next = frontier_.extract(std::prev(frontier_.end()));
      visit(next.key(), next.mapped());
    }
    fused_.formula.shape = shape_;
    for (const int result : results) fused_.formula.results.push_back(emit(result));
    return std::move(fused_);
  }

 private:
  /// A value at the elements that the kernel needs of it.
  struct Term {
    Use use;
    bool computed = false;
    std::vector<int> arguments;
    int emitted = -1;
  };

  struct Demand {
    std::vector<int> terms;
    std::size_t uses = 0;  ///< By operations that are computed here and nowhere else.
    bool forced = false;
  };

  const Op& producer(int value) const { return graph_.ops[facts_[value].producer]; }
  bool is_generated(int value) const { return facts_[value].rule.index() != 0 && producer(value).inputs.empty(); }
  bool is_reduction(int value) const { return std::holds_alternative<RowReductionRule>(facts_[value].rule); }

  int bindings_of(const Use& use) const {
    return is_generated(use.value) ? 0 : count_bindings(use.layout, graph_.types[use.value].dtype, target_);
  }

  std::optional<int> find_term(const Use& use) const {
    const auto demand = frontier_.find(use.value);
    if (demand == frontier_.end()) return {};
    for (const int term : demand->second.terms) {
      if (terms_[term].use == use) return term;
    }
    return {};
  }

  int term_for(const Use& use) {
    if (const std::optional<int> found = find_term(use)) return *found;
    bindings_ += bindings_of(use);
    terms_.push_back({use});
    return frontier_[use.value].terms.emplace_back(static_cast<int>(terms_.size()) - 1);
  }

  void visit(int value, const Demand& demand) {
    const ValueFacts& facts = facts_[value];
    const bool sole = demand.forced || (!facts.stored && demand.uses == facts.users.size());
    if (!is_generated(value) && !(is_worth_computing(value, demand, sole) && expand(value, demand))) {
      if (sole) fused_.sole_loads.push_back(value);
      return;
    }
    for (const int term : demand.terms) terms_[term].computed = true;
    fused_.ops.push_back(facts.producer);
    for (const Use& input : producer(value).inputs) frontier_[input.value].uses += sole ? 1 : 0;
  }

  bool is_worth_computing(int value, const Demand& demand, bool sole) const {
    const ValueFacts& facts = facts_[value];
    if (facts.rule.index() == 0) return false;
    if (demand.forced && !is_reduction(value)) return true;
    if (facts.stored || terms_.size() >= most_terms) return false;
    if (facts.cost <= cheap) return true;
    if (!sole) return false;
    // Stored, the whole softmax is one launch. Without its last step it would be two.
    if (const std::optional<int> total = total_behind(value); total && !reduces_whole_rows(*total)) return false;

    // What is constant along the last axis is computed once for each row of a tile.
    std::int64_t computed = 0;
    for (const int term : demand.terms) {
      const Layout& layout = terms_[term].use.layout;
      const bool per_row = !shape_.empty() && layout.strides.back() == 0;
      if (is_reduction(value) && !(per_row && reduces_whole_rows(value))) return false;
      computed += layout.size() / (per_row ? shape_.back() : 1);
    }
    const std::int64_t elements = element_count(graph_.types[value].shape);
    return is_reduction(value) ? computed <= elements : computed <= std::max(2 * elements, few_elements);
  }

  /// The row reduction whose result `value` combines with the very terms that it reduces, as a softmax does, if those
  /// are expensive and have no other use.
  std::optional<int> total_behind(int value) const {
    const std::vector<Use>& inputs = producer(value).inputs;
    if (inputs.size() != 2) return {};
    const ValueFacts& terms = facts_[inputs[0].value];
    int total = inputs[1].value;
    while (std::holds_alternative<ElementwiseRule>(facts_[total].rule) && producer(total).inputs.size() == 1) {
      total = producer(total).inputs.front().value;
    }
    const bool found = is_reduction(total) && producer(total).inputs.front().value == inputs[0].value &&
                       terms.users.size() == 2 && terms.cost > cheap && !terms.stored && !facts_[total].stored &&
                       producer(total).inputs.front().layout.shape.back() <= longest_fused_row;
    return found ? std::optional(total) : std::nullopt;
  }

  bool reduces_whole_rows(int value) const {
    const std::int64_t length = producer(value).inputs.front().layout.shape.back();
    return options_.row_reductions && length == shape_.back() && length <= longest_fused_row;
  }

  /// Which row-major elements of its producer's inputs a term needs.
  Layout selection(const Use& use) const {
    if (!is_reduction(use.value)) return use.layout;
    Layout rows = use.layout;
    for (std::int64_t& stride : rows.strides) stride *= shape_.back();
    rows.strides.back() = 1;
    return Layout::of(rows.shape, rows.strides, rows.offset * shape_.back());
  }

  /// Splits axes until `term` can reach `input` by strides. The splits stay even if that fails, which does no harm.
  bool refine(int term, const Layout& input) {
    while (!compose(selection(terms_[term].use), input)) {
      const std::optional<AxisSplit> split = find_split(selection(terms_[term].use), input);
      if (!split || options_.keep_shape || std::ssize(shape_) >= max_rank) return false;
      const bool needs_rows = has_rows_ || is_reduction(terms_[term].use.value);
      if (needs_rows && split->axis + 1 == std::ssize(shape_)) return false;
      for (Term& each : terms_) each.use.layout = split_axis(std::move(each.use.layout), *split);
      shape_ = terms_.front().use.layout.shape;
    }
    return true;
  }

  /// Replaces the terms of `value` with its producer's inputs, if strides and bindings allow it.
  bool expand(int value, const Demand& demand) {
    const std::vector<Use>& inputs = producer(value).inputs;
    for (const int term : demand.terms) {
      if (!std::ranges::all_of(inputs, [&](const Use& input) { return refine(term, input.layout); })) return false;
    }
    std::vector<Use> arguments;
    int added = 0;
    for (const int term : demand.terms) {
      added -= bindings_of(terms_[term].use);
      for (const Use& input : inputs) {
        const std::optional<Layout> layout = compose(selection(terms_[term].use), input.layout);
        if (!layout) return false;
        const Use argument{input.value, *layout};
        const bool is_new = !find_term(argument) && std::ranges::find(arguments, argument) == arguments.end();
        if (is_new) added += bindings_of(argument);
        arguments.push_back(argument);
      }
    }
    if (!demand.forced && added > 0 && bindings_ + added > options_.bindings) return false;

    auto argument = arguments.begin();
    for (const int term : demand.terms) {
      bindings_ -= bindings_of(terms_[term].use);
      for (std::size_t i = 0; i < inputs.size(); ++i) {
        const int found = term_for(*argument++);
        terms_[term].arguments.push_back(found);
      }
    }
    has_rows_ = has_rows_ || is_reduction(value);
    return true;
  }

  int emit(int number) {
    Term& term = terms_[number];
    if (term.emitted >= 0) return term.emitted;
    const lang::Operand array = to_operand(term.use, graph_.types[term.use.value].dtype);
    const FusionRule& rule = facts_[term.use.value].rule;
    Formula::Term result{Formula::Load{array}};
    if (term.computed) {
      if (const auto* elementwise = std::get_if<ElementwiseRule>(&rule)) {
        result.kind = elementwise->apply;
      } else if (const auto* reduction = std::get_if<RowReductionRule>(&rule)) {
        result.kind = Formula::RowReduction{reduction->reducer};
      } else {
        result.kind = Formula::Position{array};
      }
    }
    for (const int argument : term.arguments) result.arguments.push_back(emit(argument));
    return term.emitted = fused_.formula.add(std::move(result));
  }

  const Graph& graph_;
  const std::vector<ValueFacts>& facts_;
  const Target& target_;
  FusionOptions options_;

  Shape shape_;
  std::vector<Term> terms_;
  std::map<int, Demand> frontier_;  // By value.
  int bindings_ = 0;                // If every term not yet computed were loaded.
  bool has_rows_ = false;
  Fused fused_;
};

}  // namespace

std::vector<ValueFacts> analyze(const Graph& graph) {
  std::vector<ValueFacts> facts(graph.types.size(), {.cost = load_cost});
  for (int place = 0; place < std::ssize(graph.ops); ++place) {
    const Op& op = graph.ops[place];
    const FusionRule rule = op.primitive->fusion_rule();
    int cost = load_cost;
    if (std::holds_alternative<PositionRule>(rule)) cost = 1;
    if (std::holds_alternative<RowReductionRule>(rule)) cost = cheap + 1;
    if (const auto* elementwise = std::get_if<ElementwiseRule>(&rule);
        elementwise != nullptr && elementwise->cost != never_stored) {
      cost = elementwise->cost;
      for (const Use& input : op.inputs) cost = std::min(cost + facts[input.value].cost, cheap + 1);
    }
    for (const Use& input : op.inputs) facts[input.value].users.push_back(place);
    for (const int result : op.results) facts[result] = {.producer = place, .rule = rule, .cost = cost};
  }
  for (const int output : graph.outputs) facts[output].stored = true;
  return facts;
}

Fused fuse(const Graph& graph, const std::vector<ValueFacts>& facts, const Target& target,
           const std::vector<Use>& roots, const FusionOptions& options) {
  return Fuser(graph, facts, target, options).run(roots);
}

lang::Operand to_operand(const Use& use, Dtype dtype) {
  return {use.value, dtype, use.layout.shape, use.layout.strides, use.layout.offset};
}

Layout layout_of(const lang::Operand& array) { return Layout::of(array.shape, array.strides, array.offset); }

std::optional<lang::Operand> reshaped(const lang::Operand& array, const Shape& shape) {
  const std::optional<Layout> layout = compose(Layout::row_major(shape), layout_of(array));
  if (!layout) return {};
  return to_operand({array.slot, *layout}, array.dtype);
}

int usable_bindings(const Target& target) { return std::min(target.max_bindings, most_bindings); }

int count_bindings(const std::vector<lang::Operand>& arrays, const Target& target) {
  int count = 0;
  for (const lang::Operand& array : arrays) count += count_bindings(layout_of(array), array.dtype, target);
  return count;
}

}  // namespace tegula::graph
