// RNN, GRU and LSTM, unrolled over time.
#include "onnx/operators.h"
#include "tegula/ops.h"

namespace tegula::onnx {
namespace {

constexpr int weights_input = 1, recurrence_input = 2, bias_input = 3, lengths_input = 4, state_input = 5;
constexpr int peephole_input = 7;

Tensor entry(const Tensor& x, std::int64_t index) { return squeeze(slice(x, 0, {index, index + 1}), 0); }

/// The hidden state, and for an LSTM the cell's.
using State = std::vector<Tensor>;

/// One direction of a layer.
struct Cell {
  const Call& call;
  int direction;
  Names activations;

  /// The input's part for this direction.
  Tensor own(int input) const { return entry(call[input], direction); }
  /// `x · Wᵀ + b`, of the input or of the hidden state.
  Tensor project(const Tensor& x, int weights) const {
    const Tensor y = matmul(x, matrix_transpose(own(weights)));
    return call.has(bias_input) ? y + split(own(bias_input), 2)[weights - weights_input] : y;
  }

  Tensor activate(int which, const Tensor& x) const {
    const std::string& name = activations[which];
    if (name != "Sigmoid" && name != "Tanh" && name != "Relu") refuse("the activation ", name);
    return name == "Sigmoid" ? sigmoid(x) : name == "Tanh" ? tanh(x) : relu(x);
  }
  Tensor gate(int which, const Tensor& x) const {
    return activate(which, call.has("clip") ? clip(x, {-call.real("clip"), call.real("clip")}) : x);
  }
};

State rnn_step(const Cell& cell, const Tensor& x, const State& state) {
  return {cell.gate(0, x + cell.project(state[0], recurrence_input))};
}

State gru_step(const Cell& cell, const Tensor& x, const State& state) {
  const std::vector<Tensor> input = split(x, 3, 1), hidden = split(cell.project(state[0], recurrence_input), 3, 1);
  const Tensor update = cell.gate(0, input[0] + hidden[0]), reset = cell.gate(0, input[1] + hidden[1]);
  const Tensor recalled = cell.call.flag("linear_before_reset")
                              ? reset * hidden[2]
                              : split(cell.project(reset * state[0], recurrence_input), 3, 1)[2];
  return {(1 - update) * cell.gate(1, input[2] + recalled) + update * state[0]};
}

State lstm_step(const Cell& cell, const Tensor& x, const State& state) {
  const std::vector<Tensor> sums = split(x + cell.project(state[0], recurrence_input), 4, 1);
  const auto peeping = [&](int which, const Tensor& memory) {
    const bool peeps = cell.call.has(peephole_input);
    return cell.gate(0, peeps ? sums[which] + split(cell.own(peephole_input), 3)[which] * memory : sums[which]);
  };
  const Tensor input = peeping(0, state[1]);
  const Tensor forget = cell.call.flag("input_forget") ? 1 - input : peeping(2, state[1]);
  const Tensor memory = forget * state[1] + input * cell.gate(1, sums[3]);
  return {peeping(1, memory) * cell.activate(2, memory), memory};
}

Values unroll(const Call& call, State (*step)(const Cell&, const Tensor&, const State&), const Names& defaults,
              int state_count) {
  const std::string order = call.text("direction", "forward");
  if (order != "forward" && order != "reverse" && order != "bidirectional") refuse("direction=", order);
  const int directions = order == "bidirectional" ? 2 : 1;
  const bool batch_first = call.flag("layout");
  const auto in_layout = [&](const Tensor& x) { return batch_first ? swapaxes(x, 0, 1) : x; };
  require_rank(call[0], 3, 3);
  const Tensor x = in_layout(call[0]);
  const std::int64_t length = x.shape(0), hidden = call[recurrence_input].shape(-1);
  require(call.integer("hidden_size", hidden) == hidden, "hidden_size is not that of the weights, ", hidden);
  if (length > max_host_elements) refuse("a sequence of more than ", max_host_elements, " steps");

  std::vector<Tensor> sequences;
  std::vector<State> finals(state_count);
  for (int direction = 0; direction < directions; ++direction) {
    Cell cell{call, direction, defaults};
    if (call.has("activations")) {
      const Names& given = call.texts("activations");
      require(given.size() >= directions * defaults.size(), "there are too few activations");
      std::copy_n(given.begin() + direction * std::ssize(defaults), defaults.size(), cell.activations.begin());
    }
    State state;
    for (int input = state_input; input < state_input + state_count; ++input) {
      state.push_back(call.has(input) ? entry(in_layout(call[input]), direction)
                                      : zeros({x.shape(1), hidden}, {x.dtype(), call.device()}));
    }
    const Tensor projected = cell.project(x, weights_input);
    std::vector<Tensor> outputs(length);
    for (std::int64_t i = 0; i < length; ++i) {
      const std::int64_t time = order == "reverse" || direction == 1 ? length - 1 - i : i;
      State next = step(cell, entry(projected, time), state);
      outputs[time] = next[0];
      if (call.has(lengths_input)) {
        const Tensor running = along(call[lengths_input], 0, 2) > time;
        outputs[time] = where(running, next[0], 0);
        for (int part = 0; part < state_count; ++part) next[part] = where(running, next[part], state[part]);
      }
      state = std::move(next);
    }
    sequences.push_back(stack(outputs));
    for (int part = 0; part < state_count; ++part) finals[part].push_back(state[part]);
  }
  const Tensor y = stack(sequences, 1);
  Values results{batch_first ? permute_dims(y, {2, 0, 1, 3}) : y};
  for (const State& parts : finals) results.emplace_back(in_layout(stack(parts)));
  return results;
}

constexpr Operator rows[] = {
    {"GRU", [](Call& call) { return unroll(call, gru_step, {"Sigmoid", "Tanh"}, 1); },
     "activations clip direction hidden_size layout linear_before_reset"},
    {"LSTM", [](Call& call) { return unroll(call, lstm_step, {"Sigmoid", "Tanh", "Tanh"}, 2); },
     "activations clip direction hidden_size input_forget layout"},
    {"RNN", [](Call& call) { return unroll(call, rnn_step, {"Tanh"}, 1); },
     "activations clip direction hidden_size layout"},
};

}  // namespace

Family recurrent_operators() { return rows; }

}  // namespace tegula::onnx
