// Each rule walks the body's tape, inside a new body, and gives a region of that. So a body is traced only once.
#include "tensor/transforms/regions.h"

#include <algorithm>
#include <array>
#include <map>

#include "tegula/ops.h"
#include "tensor/apply.h"
#include "tensor/promotion.h"
#include "tensor/transforms/rules.h"

namespace tegula::tensor {
namespace {

using graph::Control;
using Kind = Control::Kind;
/// For values from outside a body: what is to stand in their place.
using Substitutes = std::map<const graph::Value*, Tensor>;

Tensors apply_with(const Control& control, Body body, const Tensors& operands, const Substitutes& substitutes);

enum class Role : std::uint8_t { carry, scanned, fixed };

/// The parameters of a body that is being made, each with its operand.
class Signature {
 public:
  Tensor add(Role role, const Tensor& parameter, const Tensor& operand) {
    operands_[static_cast<int>(role)].push_back(operand);
    return parameters_[static_cast<int>(role)].emplace_back(parameter);
  }
  /// Gives a new parameter for `operand`.
  Tensor add(Role role, const Tensor& operand) {
    const Shape shape = role == Role::scanned ? without_batch(operand.shape()) : operand.shape();
    return add(role, stand_in({operand.dtype(), shape}, operand.node()->value->device), operand);
  }

  Tensors parameters() const { return flattened(parameters_); }
  Tensors operands() const { return flattened(operands_); }
  Control with_counts(Control control) const {
    control.carries = static_cast<int>(parameters_[0].size());
    control.scanned = static_cast<int>(parameters_[1].size());
    return control;
  }

 private:
  static Tensors flattened(const std::array<Tensors, 3>& lists) { return joined(joined(lists[0], lists[1]), lists[2]); }

  std::array<Tensors, 3> parameters_, operands_;
};

/// The body that `results` traces, which may add to `signature`.
template <class Results>
Body derive(const Body& base, Signature& signature, const Results& results) {
  BodyTracer tracer(base);
  Tensors made = results();
  return tracer.finish(signature.parameters(), std::move(made));
}

/// `predicate`, which has one truth for each example, chooses between the examples of `x` and `y`.
Tensor select_examples(const Tensor& predicate, const Tensor& x, const Tensor& y) {
  Shape shape(x.ndim(), 1);
  shape.front() = x.shape(0);
  return where(reshape(predicate, shape), x, y);
}

/// The place among a scan's results of the carry that each step began with, or -1.
int history_place(const Control& control, const Body& body, int carry) {
  const auto found = std::ranges::find(body.results.begin() + control.carries, body.results.end(),
                                       body.parameters[carry].node(), &Tensor::node);
  return found == body.results.end() ? -1 : static_cast<int>(found - body.results.begin());
}

/// Its inputs are the leaves of its body, and then the whole of each value from outside that the body reads.
class TracedRegion : public graph::Region {
 public:
  TracedRegion(const Control& control, std::vector<Region::Body> graphs, tensor::Body body,
               std::vector<const graph::Value*> outside)
      : Region(control, std::move(graphs)), body_(std::move(body)), outside_(std::move(outside)) {}

  Tensors jvp(const Forward& call) const override {
    std::vector<bool> chosen(call.tangents.size());
    for (std::size_t i = 0; i < chosen.size(); ++i) chosen[i] = call.tangents[i].has_value();
    const Run run = follow(Tape::Purpose::derivative, chosen);
    const int carries = control().carries;

    Tensors operands;
    for (const int i : places(chosen)) {
      operands.push_back(call.tangents[i].has_value() ? call.tangents[i] : zeros_like_input(call.inputs[i]));
    }
    Signature signature = original_signature(call.inputs);
    tensor::Body body = derive(body_, signature, [&] {
      Tensors tangents;
      for (const int i : places(chosen)) tangents.push_back(signature.add(role(i), operands[tangents.size()]));
      const Tensors pushed = push_forward(run, tangents);
      Tensors results = part(body_.results, 0, carries);
      for (const int i : places(chosen, 0, carries)) results.push_back(pushed[i]);
      return joined(results, part(is(Kind::loop) ? body_.results : pushed, carries, pushed.size() - carries));
    });
    const Tensors made = apply_region(signature.with_counts(control()), std::move(body), signature.operands());

    Tensors tangents(call.results.size());
    auto next = made.begin() + carries;
    for (int i = 0; i < std::ssize(tangents); ++i) {
      if (i < carries && !chosen[i]) continue;
      if (const Tensor& tangent = *next++; is_floating(tangent.dtype())) tangents[i] = tangent;
    }
    return tangents;
  }

  Tensors vjp(const Backward& call) const override {
    if (is(Kind::loop)) {
      fail(ErrorCode::unsupported, "while_loop has no gradient, since its number of steps is not known; use scan, or ",
           "fori_loop with numbers for bounds");
    }
    std::vector<bool> chosen = call.wanted;
    const Run run = follow(Tape::Purpose::derivative, chosen);
    const Tensors made = is(Kind::scan) ? pull_back_scan(call, run, chosen) : pull_back_arms(call, run);
    Tensors cotangents(call.inputs.size());
    for (auto next = made.begin(); const int i : places(chosen)) cotangents[i] = *next++;
    return cotangents;
  }

  Tensors batch(const Batch& call) const override {
    std::vector<bool> chosen = call.batched;
    Run run = follow(Tape::Purpose::batch, chosen);
    const int carries = control().carries;
    // Where examples go different ways, all of them take every step or arm, and each keeps what is its own.
    const bool diverges = is(Kind::loop) ? dependent_results(run).back() : is(Kind::branch) && chosen[0];
    if (diverges) {
      std::fill_n(chosen.begin(), carries, true);
      run = follow(Tape::Purpose::batch, chosen);
    }
    const auto for_all = [&](const Tensor& x) { return broadcast_to(x, with_batch(call.size, x.shape())); };

    Tensors operands = call.inputs;
    for (const int i : places(chosen)) operands[i] = move_axis(batched(call, i), 0, role(i) == Role::scanned ? 1 : 0);
    Signature signature;
    tensor::Body body = derive(body_, signature, [&] {
      Tensors batches;
      for (int i = 0; i < std::ssize(chosen); ++i) {
        if (chosen[i]) {
          batches.push_back(signature.add(role(i), operands[i]));
        } else if (i < std::ssize(body_.parameters)) {
          signature.add(role(i), body_.parameters[i], operands[i]);
        }
      }
      Tensors results = apply_to_batches(run, batches, call.size);
      for (int i = 0; i < std::ssize(results); ++i) {
        const bool is_shared = i < carries ? !chosen[i] : is(Kind::loop);
        if (!results[i].has_value()) results[i] = is_shared ? body_.results[i] : for_all(body_.results[i]);
      }
      if (diverges && is(Kind::loop)) {
        for (int i = 0; i < carries; ++i) results[i] = select_examples(results.back(), results[i], batches[i]);
        results.back() = any(results.back());
      }
      return results;
    });

    const bool takes_both = diverges && is(Kind::branch);
    Tensors results = apply_region(takes_both ? Control{} : control(), std::move(body), signature.operands());
    const int count = static_cast<int>(call.example_results.size());
    for (int i = 0; i < count; ++i) {
      if (takes_both) results[i] = select_examples(call.inputs[0], results[i], results[count + i]);
      if (i < carries && !chosen[i]) results[i] = for_all(results[i]);
      if (i >= carries && is(Kind::scan)) results[i] = move_axis(results[i], 1, 0);
    }
    return part(results, 0, count);
  }

 private:
  bool is(Kind kind) const { return control().kind == kind; }
  Role role(int input) const {
    if (input < control().carries) return Role::carry;
    return input < control().carries + control().scanned ? Role::scanned : Role::fixed;
  }
  static Tensor zeros_like_input(const Tensor& x) { return zeros_as(x, x.shape()); }

  /// Those from `start` and before `stop` that are chosen.
  static std::vector<int> places(const std::vector<bool>& chosen, int start = 0, int stop = INT32_MAX) {
    std::vector<int> found;
    for (int i = start; i < std::min<std::int64_t>(stop, std::ssize(chosen)); ++i) {
      if (chosen[i]) found.push_back(i);
    }
    return found;
  }

  /// Also chooses each carry that a chosen leaf reaches in some step.
  Run follow(Tape::Purpose purpose, std::vector<bool>& chosen) const {
    chosen.resize(body_.parameters.size() + body_.captures.size());
    while (true) {
      Run run = body_.follow(purpose, chosen);
      const std::vector<bool> before = chosen;
      for (const int i : places(dependent_results(run), 0, control().carries)) {
        chosen[i] = purpose == Tape::Purpose::batch || is_floating(run.results[i].dtype());
      }
      if (chosen == before) return run;
    }
  }

  Signature original_signature(const Tensors& inputs) const {
    Signature signature;
    for (int i = 0; i < std::ssize(body_.parameters); ++i) signature.add(role(i), body_.parameters[i], inputs[i]);
    return signature;
  }

  /// `vjp` has copied the memory that another library may change before the pullback is called.
  Substitutes as_saved(const Tensors& inputs) const {
    Substitutes substitutes;
    for (auto input = inputs.end() - std::ssize(outside_); const graph::Value* value : outside_) {
      substitutes[value] = *input++;
    }
    return substitutes;
  }

  /// The arm that was taken runs again, and then backwards.
  Tensors pull_back_arms(const Backward& call, const Run& run) const {
    Signature signature = original_signature(call.inputs);
    tensor::Body body = derive(body_, signature, [&] {
      Tensors given, results;
      for (const Tensor& x : call.cotangents) given.push_back(x.has_value() ? signature.add(Role::fixed, x) : x);
      for (std::size_t start = 0; start < run.results.size(); start += given.size()) {
        results = joined(results, pull_back(run, joined(Tensors(start), given)));
      }
      return results;
    });
    return apply_with(control(), std::move(body), signature.operands(), as_saved(call.inputs));
  }

  /// A scan the other way, over the carries that each step began with. It carries their cotangents, and the sums of
  /// those of what all steps share.
  Tensors pull_back_scan(const Backward& call, const Run& run, const std::vector<bool>& chosen) const {
    const int carries = control().carries, first_fixed = carries + control().scanned;
    const std::vector<int> carried = places(chosen, 0, carries), shared = places(chosen, first_fixed);
    const std::size_t scanned = run.arguments.size() - carried.size() - shared.size();

    Signature signature;
    for (int i = 0; i < std::ssize(body_.parameters); ++i) {
      const int history = i < carries ? history_place(control(), body_, i) : 0;
      if (history < 0) fail(ErrorCode::internal, "scan has not kept its carries");
      signature.add(i < first_fixed ? Role::scanned : Role::fixed, body_.parameters[i],
                    i < carries ? call.results[history] : call.inputs[i]);
    }
    Tensors last, zeros;
    for (const int i : carried) last.push_back(cotangent(call, i));
    for (const int i : shared) zeros.push_back(constant(0, widened(call.inputs[i].dtype()), call.inputs[i].shape()));

    tensor::Body body = derive(body_, signature, [&] {
      Tensors given(run.results.size());
      for (std::size_t i = 0; i < carried.size(); ++i) given[carried[i]] = signature.add(Role::carry, last[i]);
      for (std::size_t i = carries; i < given.size(); ++i) {
        if (call.cotangents[i].has_value()) given[i] = signature.add(Role::scanned, call.cotangents[i]);
      }
      const Tensors terms = pull_back(run, given);
      Tensors results = part(terms, 0, carried.size());
      for (auto term = terms.end() - std::ssize(shared); const Tensor& zero : zeros) {
        results.push_back(signature.add(Role::carry, zero) + astype(*term++, zero.dtype()));
      }
      return joined(results, part(terms, carried.size(), scanned));
    });
    Control backwards = signature.with_counts(control());
    backwards.reverse = !backwards.reverse;
    const Tensors made = apply_with(backwards, std::move(body), signature.operands(), as_saved(call.inputs));
    return joined(joined(part(made, 0, carried.size()), part(made, backwards.carries, scanned)),
                  part(made, carried.size(), shared.size()));
  }

  tensor::Body body_;
  std::vector<const graph::Value*> outside_;
};

/// The results of each of a region's graphs.
std::vector<Tensors> results_by_graph(const Control& control, const Tensors& results) {
  if (control.kind == Kind::call || control.kind == Kind::scan) return {results};
  const std::size_t first = control.kind == Kind::branch ? results.size() / 2 : control.carries;
  return {part(results, 0, first), part(results, first, results.size() - first)};
}

Tensors apply_with(const Control& control, Body body, const Tensors& operands, const Substitutes& substitutes) {
  Tensors inputs = joined(operands, body.captures);
  const std::size_t count = results_by_graph(control, body.results).front().size();
  if (count == 0) return {};
  if (control.kind == Kind::scan && std::ranges::any_of(inputs, is_differentiated)) {
    // For the gradient. Those that it does not read are never stored.
    for (int i = 0; i < control.carries; ++i) {
      if (history_place(control, body, i) < 0) body.results.push_back(body.parameters[i]);
    }
  }

  std::map<const graph::Value*, int> sources;
  for (int i = 0; i < std::ssize(operands); ++i) sources[body.parameters[i].node()->value.get()] = i;
  std::vector<const graph::Value*> outside;
  std::vector<graph::Region::Body> graphs;
  const std::vector<Tensors> results = results_by_graph(control, body.results);
  for (const Tensors& roots : results) {
    graph::Capture captured = body.capture(roots);
    graph::Region::Body& made = graphs.emplace_back(graph::Region::Body{std::move(captured.graph)});
    for (const auto& [value, number, held] : captured.inputs) {
      const auto [source, is_new] = sources.try_emplace(value.get(), static_cast<int>(inputs.size()));
      made.sources.push_back(source->second);
      if (!is_new) continue;
      const auto substitute = substitutes.find(outside.emplace_back(value.get()));
      inputs.push_back(substitute != substitutes.end() ? substitute->second
                                                       : make_tensor(value, Layout::row_major(value->type.shape)));
    }
    for (std::size_t i = 0; i < roots.size(); ++i) made.results.push_back({captured.roots[i], roots[i].node()->layout});
  }

  std::vector<graph::Type> types;
  for (const Tensor& result : results.front()) {
    const bool is_stacked = control.kind == Kind::scan && std::ssize(types) >= control.carries;
    Shape& shape = types.emplace_back(graph::Type{result.dtype(), result.shape()}).shape;
    if (is_stacked) shape.insert(shape.begin(), control.length);
    require_shape("scan", shape);
  }
  const std::optional<Device> device = common_device(to_string(control.kind), joined(inputs, body.results));
  const auto region = std::make_shared<TracedRegion>(control, std::move(graphs), std::move(body), std::move(outside));
  return part(apply(region, inputs, types, device ? *device : tegula::device()), 0, count);
}

}  // namespace

Tensors apply_region(const Control& control, Body body, const Tensors& operands) {
  return apply_with(control, std::move(body), operands, {});
}

}  // namespace tegula::tensor
