// If, Loop and Scan. A loop's body is a program of its own, which every iteration replays.
#include "onnx/operators.h"
#include "onnx/runner.h"
#include "tegula/ops.h"

namespace tegula::onnx {
namespace {

Values branch(Call& call) {
  return call.run(call.graph(call.read_number(0).to<bool>() ? "then_branch" : "else_branch"), {});
}

/// The state that a body carries, and the values that each iteration adds.
class Iterations {
 public:
  /// The state is `size` inputs of the node from `first` on. The body gives it back after `skipped` other outputs.
  Iterations(const Call& call, int first, int size, int skipped)
      : call_(call), body_(call.graph("body")), skipped_(skipped) {
    call.runner().leave_segment();
    require(std::ssize(body_.outputs) >= skipped + size, "its body has too few outputs");
    for (int i = 0; i < size; ++i) state_.emplace_back(call[first + i]);
    collected_.resize(body_.outputs.size() - skipped - size);
  }

  /// The state stays on the device even where it is known, or each iteration would be planned anew.
  Values step(Values before_state, const Values& after_state) {
    before_state.insert(before_state.end(), state_.begin(), state_.end());
    before_state.insert(before_state.end(), after_state.begin(), after_state.end());
    call_.runner().begin_iteration();
    Values outputs = call_.run(body_, before_state);
    auto output = outputs.begin() + skipped_;
    for (Value& value : state_) value = (output++)->on(call_.device());
    for (std::vector<Tensor>& values : collected_) values.push_back((output++)->on(call_.device()));
    return outputs;
  }

  std::size_t collection_count() const { return collected_.size(); }

  /// The last state, then each collection along a new first axis.
  Values results() const {
    Values all = state_;
    for (const std::vector<Tensor>& values : collected_) {
      all.emplace_back(values.empty() ? none_of(body_.outputs[skipped_ + all.size()]) : stack(values));
    }
    return all;
  }

 private:
  Tensor none_of(const TensorInfo& info) const {
    Shape shape{0};
    for (const Dimension& dimension : info.shape.value_or(std::vector<Dimension>{})) {
      shape.push_back(std::holds_alternative<std::int64_t>(dimension) ? std::get<std::int64_t>(dimension) : 0);
    }
    return zeros(shape, {info.dtype, call_.device()});
  }

  const Call& call_;
  const Graph& body_;
  int skipped_;
  Values state_;
  std::vector<std::vector<Tensor>> collected_;
};

Values loop(Call& call) {
  Iterations iterations(call, 2, std::max(call.input_count() - 2, 0), 1);
  const std::int64_t most = call.has(0) ? call.read_integer(0) : INT64_MAX;
  // While it runs the condition is known to hold, so a body that only passes it on never waits for the device.
  const std::byte yes{1};
  const Value holds = Value::from_bytes({&yes, 1}, bool_, {}, call.device());
  bool goes_on = !call.has(1) || call.read_number(1).to<bool>();
  for (std::int64_t i = 0; goes_on && i < most; ++i) {
    const Value condition = iterations.step({full({}, i, {.device = call.device()}), holds}, {}).front();
    require(condition.size() == 1, "its body gives a condition of shape ", condition.shape());
    goes_on = condition.read().elements().front().to<bool>();
  }
  return iterations.results();
}

Integers one_for_each(const Call& call, const char* name, std::size_t count) {
  Integers values = call.integers(name, Integers(count, 0));
  require(values.size() == count, name, " needs ", count, " values, but is ", values);
  return values;
}

Values scan(Call& call) {
  const std::int64_t count = call.integer("num_scan_inputs");
  require(count > 0 && count <= call.input_count(), "num_scan_inputs is ", count);
  const int states = call.input_count() - static_cast<int>(count);
  Iterations iterations(call, 0, states, 0);

  std::vector<Tensor> sequences;
  for (int i = 0; i < count; ++i) {
    const Tensor x = call[states + i];
    const int axis = resolve_axis(one_for_each(call, "scan_input_axes", count)[i], x.ndim());
    Tensor steps = squeeze(swapaxes(expand_dims(x), 0, axis + 1), axis + 1);
    if (one_for_each(call, "scan_input_directions", count)[i] != 0) steps = flip(steps, 0);
    sequences.push_back(steps);
    require(steps.shape(0) == sequences.front().shape(0), "its inputs differ in length");
  }
  for (std::int64_t step = 0; step < sequences.front().shape(0); ++step) {
    Values elements;
    for (const Tensor& steps : sequences) elements.emplace_back(squeeze(slice(steps, 0, {step, step + 1}), 0));
    iterations.step({}, elements);
  }

  Values results = iterations.results();
  const std::size_t outputs = iterations.collection_count();
  for (std::size_t i = 0; i < outputs; ++i) {
    Tensor steps = results[states + i].on(call.device());
    if (one_for_each(call, "scan_output_directions", outputs)[i] != 0) steps = flip(steps, 0);
    const int axis = resolve_axis(one_for_each(call, "scan_output_axes", outputs)[i], steps.ndim());
    results[states + i] = squeeze(swapaxes(expand_dims(steps, axis + 1), 0, axis + 1), 0);
  }
  return results;
}

constexpr Operator rows[] = {
    {"If", branch, "else_branch then_branch", 0, Operator::control},
    {"Loop", loop, "body", 0, Operator::control},
    {"Scan", scan, "body num_scan_inputs scan_input_axes scan_input_directions scan_output_axes scan_output_directions",
     9, Operator::control},
};

}  // namespace

Family control_operators() { return rows; }

}  // namespace tegula::onnx
