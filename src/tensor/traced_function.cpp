#include "tensor/traced_function.h"

#include <algorithm>
#include <cstring>
#include <unordered_map>

#include "device/memory_pool.h"
#include "runtime/evaluate.h"
#include "tensor/apply.h"
#include "tensor/promotion.h"
#include "tensor/tracing.h"
#include "tensor/transforms/tape.h"

namespace tegula::tensor {

using graph::Storage;
using graph::Value;

namespace {

constexpr int alignment = 16;

/// The elements before the aligned address at which a program sees an argument start. With them left out of the trace,
/// it serves every row of a matrix.
std::int64_t skipped_elements(const graph::Node& node) {
  const std::int64_t vector = alignment / itemsize(node.value->type.dtype);
  return node.layout.begin() / vector * vector;
}

Tensor stand_in(const JitCache::Argument& argument, int position) {
  if (const Scalar* number = argument.value.scalar()) return number_stand_in(*number, position);
  Value value{.argument = Value::Argument{position}, .trace = TraceScope::current(), .symbolic = true};
  const graph::Node& node = *argument.value.tensor()->node();
  Layout layout = node.layout;
  layout.offset -= skipped_elements(node);
  value.type = {node.value->type.dtype, {layout.end()}};
  value.device = node.value->device;
  return make_tensor(std::make_shared<Value>(value), layout, node.weak);
}

/// Whether nothing else can see the memory of `tensor`.
bool is_exclusive(const Tensor& tensor) {
  const std::shared_ptr<Value>& value = tensor.node()->value;
  return tensor.node().use_count() == 1 && value.use_count() == 1 && value->storage.use_count() == 1 &&
         value->storage->owned;
}

/// `tensor` in memory of its own, laid out as the program expects it.
Tensor exclusive_copy(const Tensor& tensor) {
  const graph::Node& node = *tensor.node();
  Layout layout = node.layout;
  layout.offset -= skipped_elements(node);
  const Tensor memory = make_tensor(node.value, Layout::of({layout.end()}, {1}, skipped_elements(node)));
  return make_tensor(evaluated(copy(memory)).node()->value, layout);
}

}  // namespace

bool is_nested(const Arguments& arguments) {
  const auto is_followed = [](const JitCache::Argument& argument) {
    return argument.value.tensor() != nullptr && Tape::any_follows(*argument.value.tensor());
  };
  return TraceScope::current() != 0 || Tape::encloses_thread() || std::ranges::any_of(arguments, is_followed);
}

std::vector<Tensor> place_tensors(Arguments& arguments) {
  std::vector<Tensor> tensors;
  tensors.reserve(arguments.size());
  for (const JitCache::Argument& argument : arguments) {
    if (const Tensor* tensor = argument.value.tensor()) tensors.push_back(*tensor);
  }
  const std::optional<Device> device = common_device("jit", tensors);
  auto next = tensors.begin();
  for (JitCache::Argument& argument : arguments) {
    if (argument.value.tensor() == nullptr) continue;
    if (!next->node()->value->device) argument.value = *next = weak_if(next->node()->weak, place(*next, device));
    ++next;
  }
  return tensors;
}

Tensor number_stand_in(Scalar example, int position) {
  const Value value{.type = {default_dtype(example)},
                    .argument = Value::Argument{position, true},
                    .trace = TraceScope::current(),
                    .symbolic = true};
  return make_tensor(std::make_shared<Value>(value), {}, true);
}

std::string signature(const Arguments& arguments) {
  std::string key;
  key.reserve(arguments.size() * 96);
  for (const auto& [value, donated] : arguments) {
    if (const Scalar* number = value.scalar()) {
      key += {'n', static_cast<char>(number->dtype())};
      continue;
    }
    const Tensor& tensor = *value.tensor();
    key += {donated ? 'd' : 't', static_cast<char>(tensor.dtype()), static_cast<char>(tensor.node()->weak)};
    graph::append_key(key, reinterpret_cast<std::intptr_t>(tensor.device().backend().get()));
    graph::append_key(key, tensor.node()->layout, -skipped_elements(*tensor.node()));
  }
  return key;
}

TracedFunction::TracedFunction(const Arguments& arguments, const JitCache::Body& body) {
  const TraceScope scope;
  std::vector<Tensor> stand_ins;
  stand_ins.reserve(arguments.size());
  for (int i = 0; i < std::ssize(arguments); ++i) stand_ins.push_back(stand_in(arguments[i], i));
  JitCache::Results traced = body(stand_ins);
  structure_ = std::move(traced.structure);

  stand_ins.insert(stand_ins.end(), traced.tensors.begin(), traced.tensors.end());
  device_ = common_device("jit", stand_ins);
  if (!device_) device_ = tegula::device();
  std::vector<std::shared_ptr<Value>> roots;
  for (Tensor& tensor : traced.tensors) {
    tensor = weak_if(tensor.node()->weak, place(tensor, device_));
    roots.push_back(tensor.node()->value);
  }
  const std::uint64_t trace = TraceScope::current();
  graph::Capture captured =
      graph::capture(roots, [&](const Value& value) { return value.device && value.trace != trace; });

  for (int input = 0; input < std::ssize(captured.inputs); ++input) {
    const std::shared_ptr<Value>& value = captured.inputs[input].value;
    require(!value->symbolic || (value->trace == trace && value->argument),
            "jit: a tensor has escaped from the function that traced it");
    constants_.push_back(value->argument ? nullptr : value);
    if (!value->argument) continue;
    feeds_.push_back({input, *value->argument, value->type.dtype});
    captured.graph.inputs[input].donated = !value->argument->is_number && arguments[value->argument->position].donated;
  }
  std::unordered_map<const Value*, int> places;
  for (std::size_t i = 0; i < roots.size(); ++i) {
    Result& result = results_.emplace_back(Result{traced.tensors[i].node()->layout, traced.tensors[i].node()->weak});
    result_types_.push_back({traced.tensors[i].dtype(), traced.tensors[i].shape()});
    const int number = captured.roots[i];
    if (number >= std::ssize(captured.inputs)) {
      result.output = captured.add_output(number);
      const auto [place, is_new] = places.try_emplace(roots[i].get(), static_cast<int>(values_.size()));
      if (is_new) values_.emplace_back(roots[i]->type, result.output);
      result.value = place->second;
      continue;
    }
    captured.graph.inputs[number].donated = false;
    result.constant = constants_[number];
    if (const auto& argument = roots[i]->argument) result.argument = argument->position;
  }
  graph_ = std::move(captured.graph);
}

void TracedFunction::compile() {
  std::vector<std::shared_ptr<Value>> captured = constants_;
  std::erase(captured, nullptr);
  runtime::evaluate(captured, device());
  std::vector<std::shared_ptr<const Storage>> memory;
  memory.reserve(constants_.size());
  for (const std::shared_ptr<Value>& constant : constants_) memory.push_back(constant ? constant->storage : nullptr);
  program_ = std::make_unique<runtime::StagedProgram>(std::exchange(graph_, {}), device(), std::move(memory));
}

std::vector<Storage> TracedFunction::gather_inputs(Arguments& arguments) const {
  std::vector<Storage> inputs;
  inputs.reserve(feeds_.size());
  // The numbers travel together, in one small buffer.
  const auto count = std::ranges::count_if(feeds_, [](const Feed& feed) { return feed.argument.is_number; });
  const std::shared_ptr<backend::Buffer> block = count > 0 ? device().pool().allocate(count * alignment) : nullptr;
  std::vector<std::byte> numbers;
  for (const Feed& feed : feeds_) {
    TensorLike& argument = arguments[feed.argument.position].value;
    if (const Scalar* number = argument.scalar()) {
      require_fit("jit", *number, feed.dtype);
      inputs.push_back({block, std::ssize(numbers)});
      const std::optional<Dtype>& whole = feed.argument.excess_over;
      const std::uint64_t bits = to_bits(whole ? excess_over(*number, *whole) : *number, feed.dtype);
      numbers.resize(numbers.size() + alignment);
      std::memcpy(&numbers[inputs.back().offset], &bits, sizeof bits);
      continue;
    }
    if (program_->overwrites(feed.input) && !is_exclusive(*argument.tensor())) {
      argument = exclusive_copy(*argument.tensor());
    }
    const graph::Node& node = *argument.tensor()->node();
    inputs.emplace_back(*node.value->storage).offset += skipped_elements(node) * itemsize(feed.dtype);
  }
  if (block) device().backend()->upload(*block, 0, numbers);
  return inputs;
}

std::vector<Storage> TracedFunction::gather_outputs(std::span<const Tensor> destinations) const {
  std::vector<Storage> outputs;
  for (std::size_t i = 0; i < destinations.size(); ++i) {
    const Result& result = results_[i];
    const graph::Node& node = *destinations[i].node();
    const std::int64_t bytes = result_types_[i].bytes();
    const bool is_whole_output = result.output >= 0 && result.layout.is_row_major() && result.layout.offset == 0 &&
                                 bytes == values_[result.value].first.bytes();
    if (!is_whole_output || bytes == 0 || node.layout.offset != 0) continue;
    if (result.output >= std::ssize(outputs)) outputs.resize(result.output + 1);
    outputs[result.output] = *node.value->storage;
  }
  return outputs;
}

JitCache::Results TracedFunction::run(Arguments& arguments, std::span<const Tensor> destinations) const {
  const auto give_up_donations = [&] {
    for (const Feed& feed : feeds_) {
      if (program_->overwrites(feed.input)) arguments[feed.argument.position].value = Tensor();
    }
  };
  const std::vector<std::shared_ptr<Storage>> memory = program_->run(
      gather_inputs(arguments), give_up_donations, {.destinations = gather_outputs(destinations), .recurs = true});
  std::vector<std::shared_ptr<Value>> outputs;
  outputs.reserve(values_.size());
  for (const auto& [type, output] : values_) {
    outputs.push_back(std::make_shared<Value>(Value{.type = type, .device = device_, .storage = memory[output]}));
  }

  JitCache::Results results{.structure = structure_};
  results.tensors.reserve(results_.size());
  for (const Result& result : results_) {
    if (result.argument < 0) {
      results.tensors.push_back(
          make_tensor(result.constant ? result.constant : outputs[result.value], result.layout, result.weak));
      continue;
    }
    const graph::Node& node = *arguments[result.argument].value.tensor()->node();
    const auto& [shape, strides, offset] = result.layout;
    results.tensors.push_back(
        make_tensor(node.value, Layout::of(shape, strides, offset + skipped_elements(node)), result.weak));
  }
  return results;
}

}  // namespace tegula::tensor
