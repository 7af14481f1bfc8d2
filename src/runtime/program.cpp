#include "runtime/program.h"

#include <algorithm>
#include <utility>

#include "core/interrupt.h"
#include "device/kernel_cache.h"
#include "device/memory_pool.h"
#include "graph/fusion.h"
#include "graph/plan.h"
#include "lang/print.h"
#include "runtime/data_flow.h"
#include "runtime/manifests.h"
#include "runtime/profiler.h"
#include "runtime/tuner.h"

namespace tegula::runtime {

using graph::Storage;

Program::Program(const graph::Graph& graph, const Device& device, std::vector<std::shared_ptr<const Storage>> constants)
    : device_(device), constants_(std::move(constants)) {
  const graph::Plan plan = graph::plan(graph, device.target());
  allocations_ = plan.allocations;
  constants_.resize(graph.inputs.size() + allocations_.size());
  std::vector<int> buffer_numbers;  // By buffer of the plan: its place among those that change.
  int changing = 0;
  for (const auto& constant : constants_) {
    buffer_numbers.push_back(constant ? -1 : changing++);
    if (constant && !constant->status.passed()) open_constants_.push_back(constant->status);
  }
  for (const int buffer : plan.outputs) outputs_.push_back(buffer_numbers[buffer]);
  written_.resize(constants_.size());
  for (const graph::Step& step : plan.steps) {
    for (const int value : step.writes) written_[plan.places[value].buffer] = true;
  }

  const graph::Calls calls = graph::record(plan.steps, [&](const graph::Step& step) {
    return device.backend()->identity().options.autotune ? tuned_call(step, device) : step.record(device.target());
  });
  std::vector<const ir::Kernel*> kernels;
  kernels.reserve(calls.distinct.size());
  for (const lang::Call& call : calls.distinct) kernels.push_back(&call.kernel);
  flow_ = std::make_shared<backend::DataFlow>(data_flow(graph, plan, calls, device));
  const auto executables = device.kernels().get(kernels);

  std::vector<std::shared_ptr<const backend::Manifest>> told(plan.steps.size());
  if (device.backend()->identity().options.checked) told = manifests(plan, calls);
  for (std::size_t i = 0; i < plan.steps.size(); ++i) {
    const lang::Call& call = calls.distinct[calls.places[i]];
    backend::Launch launch{executables[calls.places[i]], call.grid, std::vector<backend::Binding>(call.buffers.size()),
                           call.scalars, told[i]};
    std::vector<Replayer::Patch> patches;
    if (const auto turn = plan.steps[i].turn) launch.scalars.front() = *turn;
    descriptions_.push_back({.name = plan.steps[i].name, .device = device.name(), .flops = plan.steps[i].flops});
    for (std::size_t j = 0; j < call.buffers.size(); ++j) {
      const lang::Operand& operand = call.buffers[j];
      if (operand.slot == lang::print_slot) {
        launch.buffers[j] = device.failures().prints().binding(*device.backend());
        prints_ = true;
        continue;
      }
      const graph::Layout layout = graph::layout_of(operand);
      descriptions_.back().bytes += layout.distinct_size() * itemsize(operand.dtype);
      const graph::Place& place = plan.places[operand.slot];
      const Storage* constant = constants_[place.buffer].get();
      const auto at = [&](std::int64_t element) {
        return (constant ? constant->offset : 0) + place.offset + element * itemsize(operand.dtype);
      };
      backend::Binding& binding = launch.buffers[j];
      binding = {constant ? constant->buffer : nullptr, at(layout.offset), at(layout.begin()), at(layout.end())};
      if (!constant) patches.push_back({j, buffer_numbers[place.buffer], binding.origin, binding.begin, binding.end});
    }
    replayer_.add(std::move(launch), std::move(patches), flow_->launch_reports[i]);
  }
}

bool Program::overwrites(int input) const { return written_[input]; }

double Program::flops() const {
  double total = 0;
  for (const Profile::Launch& launch : descriptions_) total += launch.flops;
  return total;
}

std::vector<std::shared_ptr<Storage>> Program::run(std::span<const Storage> inputs,
                                                   const std::function<void()>& starting, const RunOptions& options) {
  check_interrupt();
  if (options.recurs && ++recurring_runs_ == 2) {
    std::int64_t bytes = 0;
    for (const std::int64_t allocation : allocations_) bytes += backend::MemoryPool::block_size(allocation);
    kept_idle_ = device_.pool().keep_idle(bytes);
  }
  // Timing waits for the device anyway, and a time must not stand for work that failed.
  if (active_profile() != nullptr) synchronize(device_);
  std::vector<Storage> buffers(inputs.size() + allocations_.size());
  for (std::size_t i = 0; i < options.destinations.size(); ++i) buffers[outputs_[i]] = options.destinations[i];
  std::ranges::copy(inputs, buffers.begin());
  // The arena goes back to the pool as soon as the launches are enqueued, since a device works in order.
  for (std::size_t i = 0; i < allocations_.size(); ++i) {
    if (Storage& storage = buffers[inputs.size() + i]; !storage.buffer)
      storage.buffer = device_.pool().allocate(allocations_[i]);
  }

  const auto start = [&](std::uint32_t first_report) {
    if (prints_) device_.failures().prints().expect_lines();
    if (starting) starting();
    replay(buffers, options.scalars, first_report);
  };
  backend::Status status;
  if (flow_->reports > 0 || prints_ || !std::ranges::all_of(inputs, &backend::Status::passed, &Storage::status) ||
      !std::ranges::all_of(open_constants_, &backend::Status::passed)) {
    std::vector<backend::Status> statuses;
    statuses.reserve(flow_->inputs.size());
    for (auto input = inputs.begin(); const auto& constant : std::span(constants_).first(flow_->inputs.size())) {
      statuses.push_back(constant ? constant->status : input++->status);
    }
    status = device_.failures().submit(flow_, std::move(statuses), start);
  } else {
    start(0);
  }

  std::vector<std::shared_ptr<Storage>> results;
  results.reserve(outputs_.size());
  for (const int output : outputs_) {
    buffers[output].status = status.of_output(static_cast<int>(results.size()));
    results.push_back(std::make_shared<Storage>(std::move(buffers[output])));
  }
  return results;
}

void Program::replay(std::span<const Storage> buffers, std::span<const std::uint64_t> scalars,
                     std::uint32_t first_report) {
  const std::scoped_lock lock(mutex_);
  if (!scalars.empty()) replayer_.set_last_scalars(scalars);
  backend::Device& backend = *device_.backend();
  Profile* profile = active_profile();
  if (profile == nullptr) return replayer_.run(backend, buffers, first_report);
  replayer_.lend(buffers, first_report, [&](std::span<const backend::Launch> launches) {
    for (std::size_t i = 0; i < launches.size(); ++i) {
      profile->launches.emplace_back(descriptions_[i]).seconds =
          backend.time([&] { backend.run(launches.subspan(i, 1)); });
    }
  });
}

}  // namespace tegula::runtime
