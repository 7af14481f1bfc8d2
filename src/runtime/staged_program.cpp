#include "runtime/staged_program.h"

#include <algorithm>
#include <limits>
#include <set>
#include <utility>

#include "device/memory_pool.h"
#include "runtime/evaluate.h"

namespace tegula::runtime {

using graph::Storage;

StagedProgram::StagedProgram(const graph::Graph& graph, const Device& device,
                             std::vector<std::shared_ptr<const Storage>> constants)
    : device_(device), outputs_(graph.outputs) {
  if (!graph::has_regions(graph)) {
    whole_.emplace(graph, device, std::move(constants));
    return;
  }
  graph::Stages stages = graph::cut_at_regions(graph);
  constants.resize(graph.inputs.size());
  constants_.resize(stages.slots);
  for (std::size_t i = 0; i < graph.inputs.size(); ++i) {
    if (!constants[i]) inputs_.push_back(graph.inputs[i].value);
    constants_[graph.inputs[i].value] = std::move(constants[i]);
  }

  std::set<int> written;
  for (graph::Stage& cut : stages.list) {
    Stage& stage = stages_.emplace_back(Stage{std::move(cut)});
    // A graph keeps alive the tensors that its regions have captured, so none outlives this loop.
    for (const auto& [part, inputs, outputs] : std::exchange(stage.calls, {})) {
      Routine& call = stage.compiled.emplace_back(Routine{.outputs = outputs});
      std::vector<std::shared_ptr<const Storage>> fixed;
      for (const int slot : inputs) {
        if (!fixed.emplace_back(constants_[slot])) call.inputs.push_back(slot);
      }
      call.program = std::make_unique<StagedProgram>(part, device, std::move(fixed));
      for (int i = 0; i < std::ssize(inputs); ++i) {
        if (call.program->overwrites(i)) written.insert(inputs[i]);
      }
    }
  }
  for (const graph::Graph::Input& input : graph.inputs) written_.push_back(written.contains(input.value));
}

double StagedProgram::flops() const { return whole_ ? whole_->flops() : std::numeric_limits<double>::infinity(); }

std::vector<std::shared_ptr<Storage>> StagedProgram::run(std::span<const Storage> inputs,
                                                         const std::function<void()>& starting,
                                                         const RunOptions& options) {
  if (whole_) return whole_->run(inputs, starting, options);
  Slots slots(constants_.size());
  for (std::size_t slot = 0; slot < slots.size(); ++slot) {
    if (constants_[slot]) slots[slot] = *constants_[slot];
  }
  for (std::size_t i = 0; i < inputs.size(); ++i) slots[inputs_[i]] = inputs[i];
  if (starting) starting();
  for (const Stage& stage : stages_) {
    run(stage, slots);
    for (const int slot : stage.released) slots[slot] = {};
  }
  std::vector<std::shared_ptr<Storage>> results;
  results.reserve(outputs_.size());
  for (const int slot : outputs_) results.push_back(std::make_shared<Storage>(std::move(slots[slot])));
  return results;
}

void StagedProgram::Routine::operator()(Slots& slots) const {
  std::vector<Storage> arguments;
  arguments.reserve(inputs.size());
  for (const int slot : inputs) arguments.push_back(slots[slot]);
  const std::vector<std::shared_ptr<Storage>> results = program->run(arguments);
  for (std::size_t i = 0; i < outputs.size(); ++i) slots[outputs[i]] = std::move(*results[i]);
}

void StagedProgram::run(const Stage& stage, Slots& slots) const {
  using Kind = graph::Control::Kind;
  const auto holds = [&] {
    std::byte truth{};
    download(slots[stage.predicate], 0, {&truth, 1}, device_);
    return truth != std::byte{};
  };
  const Routine& body = stage.compiled.front();
  switch (stage.control ? stage.control->kind : Kind::call) {
    case Kind::call: return body(slots);
    case Kind::branch: return (holds() ? body : stage.compiled.back())(slots);
    case Kind::scan: return scan(stage, slots);
    case Kind::loop:
      const Routine& test = stage.compiled.back();
      for (test(slots); holds(); test(slots)) body(slots);
  }
}

void StagedProgram::scan(const Stage& stage, Slots& slots) const {
  const std::int64_t length = stage.control->length;
  for (const Stage::Rows& rows : stage.stacked) slots[rows.array] = {device_.pool().allocate(length * rows.stride)};
  for (std::int64_t step = 0; step < length; ++step) {
    const std::int64_t row = stage.control->reverse ? length - 1 - step : step;
    for (const auto* arrays : {&stage.scanned, &stage.stacked}) {
      for (const Stage::Rows& rows : *arrays) (slots[rows.row] = slots[rows.array]).offset += row * rows.stride;
    }
    stage.compiled.front()(slots);
    for (const Stage::Rows& rows : stage.stacked) slots[rows.array].status = slots[rows.row].status;
  }
}

}  // namespace tegula::runtime
