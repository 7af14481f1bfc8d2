#include "tegula/launch.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>

#include "core/bits.h"
#include "core/lru_cache.h"
#include "device/device.h"
#include "device/kernel_cache.h"
#include "graph/scheduler.h"
#include "lang/contention.h"
#include "lang/print.h"
#include "lang/recorder.h"
#include "runtime/explain.h"
#include "runtime/program.h"
#include "tegula/ops/elementwise.h"
#include "tegula/ops/manipulation.h"
#include "tensor/apply.h"
#include "tensor/borrow.h"
#include "tensor/launcher.h"
#include "tensor/tracing.h"
#include "tensor/transforms/rules.h"
#include "tensor/views.h"

namespace tegula {
namespace tensor {
namespace {

/// An argument, as the kernel sees it.
struct Parameter {
  std::optional<Scalar> number;
  lang::Operand array;  ///< Its slot is the place of the argument that has its memory.
  int input = -1;       ///< What it reads, or starts as.
  int result = -1;
};
using Parameters = std::vector<Parameter>;

/// A launch, as an operation of the graph.
struct Application {
  Parameters parameters;
  std::vector<Tensor> inputs;
  std::vector<bool> donated;  ///< By input.
  std::vector<graph::Type> results;
  Device device;
};

Device choose_device(const std::string& name, const std::vector<Tensor>& inputs, const std::optional<Device>& wanted) {
  const std::optional<Device> common = common_device(name, inputs);
  if (common && wanted && common != wanted) {
    fail(ErrorCode::invalid_argument, name, ": the tensors are on ", common->name(), ", not on ", wanted->name(),
         common->name() == wanted->name() ? " with these options" : "");
  }
  return common ? *common : wanted ? *wanted : device();
}

/// That of a float which meets no tile.
Dtype float_dtype(const std::vector<KernelArgument>& arguments) {
  const auto is_float64 = [](const KernelArgument& argument) {
    if (const auto* fresh = std::get_if<Out>(&argument)) return fresh->dtype == float64;
    const auto* both = std::get_if<Inout>(&argument);
    const Tensor* tensor = both != nullptr ? &both->tensor : std::get_if<Tensor>(&argument);
    return tensor != nullptr && tensor->dtype() == float64;
  };
  return std::ranges::any_of(arguments, is_float64) ? float64 : float32;
}

Application sort_arguments(const std::string& name, const LaunchRequest& request) {
  Parameters parameters;
  std::vector<Tensor> inputs;
  std::vector<bool> donated;
  std::vector<graph::Type> results;
  parameters.reserve(request.arguments.size());
  inputs.reserve(request.arguments.size());
  for (int place = 0; place < std::ssize(request.arguments); ++place) {
    Parameter& parameter = parameters.emplace_back();
    const auto read = [&](Tensor tensor, bool may_overwrite) {
      parameter.input = static_cast<int>(inputs.size());
      inputs.push_back(std::move(tensor));
      donated.push_back(may_overwrite);
    };
    const auto write = [&](const graph::Type& type, const Layout& layout) {
      parameter.result = static_cast<int>(results.size());
      parameter.array = graph::plain_operand(place, type.dtype, layout);
      results.push_back(type);
    };
    const KernelArgument& argument = request.arguments[place];
    if (const auto* number = std::get_if<Scalar>(&argument)) {
      require(number->dtype() != uint64, name, ": no run-time scalar holds ", number->to<std::uint64_t>());
      parameter.number = *number;
    } else if (const auto* tensor = std::get_if<Tensor>(&argument)) {
      const bool is_weak_float = tensor->node()->weak && is_floating(tensor->dtype());
      read(is_weak_float ? astype(*tensor, float_dtype(request.arguments)) : *tensor, false);
      parameter.array = graph::plain_operand(place, inputs.back().dtype(), inputs.back().node()->layout);
    } else if (const auto* fresh = std::get_if<Out>(&argument)) {
      require_shape(name, fresh->shape);
      if (fresh->fill) read(constant(*fresh->fill, fresh->dtype, fresh->shape), true);
      write({fresh->dtype, fresh->shape}, Layout::row_major(fresh->shape));
    } else if (const Tensor& x = std::get<Inout>(argument).tensor; std::ranges::count(request.in_place, place) > 0) {
      read(x, true);
      write(x.node()->value->type, x.node()->layout);
    } else {
      read(whole(x), false);
      write({x.dtype(), x.shape()}, Layout::row_major(x.shape()));
    }
  }
  require(!results.empty(), name, ": a kernel needs an out or an inout to write");
  const Device device = choose_device(name, inputs, request.device);
  return {std::move(parameters), std::move(inputs), std::move(donated), std::move(results), device};
}

/// Equal for launches that one recording serves.
std::string recording_key(const Application& application, const Grid& grid) {
  std::string key;
  key.reserve(64 * (application.parameters.size() + 1));
  const auto device = reinterpret_cast<std::intptr_t>(application.device.backend().get());
  for (const std::int64_t number : {std::int64_t{device}, grid.x, grid.y, grid.z}) graph::append_key(key, number);
  for (const auto& [number, array, input, result] : application.parameters) {
    if (number) {
      key += {'n', static_cast<char>(number->dtype())};
      continue;
    }
    key += {result < 0 ? 'i' : 'o', static_cast<char>(array.dtype)};
    graph::append_key(key, array.slot);
    graph::append_key(key, Layout{array.shape, array.strides, array.offset * itemsize(array.dtype) % 16});
  }
  return key;
}

struct Recording {
  lang::Call call;  ///< The slots of its buffers are places of arguments.
  std::string text;
  std::shared_ptr<const lang::Numbers> numbers;
  std::int64_t serial = ++count;

  static inline std::atomic<std::int64_t> count = 0;
};

/// Equal for launches that one program serves, whatever their numbers.
std::string program_key(const Recording& recording, const Application& application) {
  std::string key;
  graph::append_key(key, recording.serial);
  for (const auto& [number, array, input, result] : application.parameters) {
    key += input < 0 ? 'n' : application.donated[input] ? 'd' : 'k';
    if (input >= 0) graph::append_key(key, array.offset);
  }
  return key;
}

bool has_wide_integer(const std::vector<Scalar>& numbers) {
  return std::ranges::any_of(numbers, [](Scalar number) {
    return is_integer(number.dtype()) && std::abs(number.to<double>()) >= lang::int32_index_limit;
  });
}

std::vector<Scalar> number_arguments(const Parameters& parameters) {
  std::vector<Scalar> numbers;
  numbers.reserve(parameters.size());
  for (const Parameter& parameter : parameters) numbers.push_back(parameter.number.value_or(0));
  return numbers;
}

/// The bits of the kernel's scalars, for the numbers among `parameters`.
std::vector<std::uint64_t> scalars_for(const Recording& recording, const Parameters& parameters) {
  std::vector<std::uint64_t> scalars = recording.call.scalars;
  const std::vector<Scalar> arguments = number_arguments(parameters);
  for (const lang::Numbers::Parameter& number : recording.numbers->parameters()) {
    scalars[number.place] = to_bits(recording.numbers->evaluate(number, arguments), number.dtype);
  }
  return scalars;
}

/// Has `record` use an index dtype of 64 bits if an integer argument needs it, or what the kernel computes from those.
std::shared_ptr<const Recording> wide_enough(const LaunchRequest& request, const Application& application,
                                             const auto& record) {
  const std::vector<Scalar> given = number_arguments(application.parameters);
  const std::shared_ptr<const Recording> narrow = has_wide_integer(given) ? nullptr : record(false);
  const auto is_wide = [numbers = narrow ? narrow->numbers : nullptr](const std::vector<Scalar>& arguments) {
    return has_wide_integer(arguments) || (numbers && !numbers->fit(arguments));
  };
  if (request.traced) request.traced->guard(is_wide);
  return is_wide(given) ? record(true) : narrow;
}

/// `x` in memory that is laid out as `layout` says.
Tensor laid_out(const Tensor& x, const Layout& layout) {
  if (layout == Layout::row_major(x.shape())) return whole(x);
  Layout distinct = layout;
  std::vector<Slice> firsts(x.ndim());
  for (int axis = 0; axis < x.ndim(); ++axis) {
    if (layout.strides[axis] == 0) firsts[axis].stop = distinct.shape[axis] = 1;
  }
  return view(overwrite(zeros_as(x, {layout.end()}), slice(x, firsts), distinct), layout);
}

class UserKernel : public graph::Primitive {
 public:
  UserKernel(std::shared_ptr<const Recording> recording, Parameters parameters)
      : recording_(std::move(recording)),
        parameters_(std::move(parameters)),
        scalars_(scalars_for(*recording_, parameters_)) {}

  std::string name() const override { return recording_->call.kernel.name; }

  std::string parameters() const override {
    std::string key = recording_->text;
    for (const std::uint64_t bits : scalars_) graph::append_key(key, static_cast<std::int64_t>(bits));
    for (const lang::Operand& buffer : recording_->call.buffers) graph::append_key(key, buffer.slot);
    for (const Parameter& parameter : parameters_) {
      for (const int place : {parameter.input, parameter.result}) graph::append_key(key, place);
    }
    return key;
  }

  void schedule(const graph::Op& op, graph::Scheduler& scheduler) const override {
    graph::Step step{.name = name(), .writes = op.results};
    for (const auto& [number, array, input, result] : parameters_) {
      if (input >= 0 && result >= 0) step.overwrites.push_back({op.inputs[input].value, op.results[result]});
    }
    lang::Call call = recording_->call;
    call.scalars = scalars_;
    for (lang::Operand& buffer : call.buffers) {
      if (buffer.slot == lang::print_slot) continue;
      const auto& [number, array, input, result] = parameters_[buffer.slot];
      buffer = array;
      buffer.slot = result < 0 ? step.reads.emplace_back(op.inputs[input].value) : op.results[result];
    }
    step.kernel = [call = std::move(call)](const Target&) { return call; };
    scheduler.add(std::move(step));
  }

  /// The recording serves only the layouts that it was made for.
  std::vector<Tensor> batch(const Batch& call) const override {
    std::vector<graph::Type> types;
    types.reserve(call.example_results.size());
    for (const Tensor& result : call.example_results) types.push_back({result.dtype(), result.shape()});
    return batch_one_by_one(call, [&](std::vector<Tensor> inputs) {
      for (std::size_t i = 0; i < inputs.size(); ++i) {
        if (call.batched[i]) inputs[i] = laid_out(inputs[i], call.example_inputs[i].node()->layout);
      }
      return apply(call.primitive, inputs, types, call.example_results.front().device());
    });
  }

 private:
  std::shared_ptr<const Recording> recording_;
  Parameters parameters_;
  std::vector<std::uint64_t> scalars_;
};

/// A checked device must also hear of a result that the kernel never touches.
void bind_every_result(lang::Call& call, const Parameters& parameters) {
  for (const auto& [number, array, input, result] : parameters) {
    if (result < 0 || std::ranges::count(call.buffers, array.slot, &lang::Operand::slot) > 0) continue;
    call.buffers.push_back(array);
    call.kernel.buffers.push_back({.writable = true});
  }
}

/// The graph of one operation, whose inputs and outputs are in order.
graph::Graph graph_of(const Application& application, std::shared_ptr<const Recording> recording) {
  graph::Graph graph;
  graph::Op& op = graph.ops.emplace_back(std::make_shared<UserKernel>(std::move(recording), application.parameters));
  for (int input = 0; input < std::ssize(application.inputs); ++input) {
    const graph::Node& node = *application.inputs[input].node();
    graph.types.push_back(node.value->type);
    graph.inputs.push_back({input, application.donated[input]});
    op.inputs.push_back({input, node.layout});
  }
  for (const graph::Type& type : application.results) {
    op.results.push_back(graph.outputs.emplace_back(static_cast<int>(graph.types.size())));
    graph.types.push_back(type);
  }
  return graph;
}

}  // namespace

struct Launcher::State {
  std::string argument_name(int place) const {
    if (place == lang::print_slot) return "the log of print";
    return place < std::ssize(argument_names) ? str('\'', argument_names[place], '\'') : str("argument ", place);
  }

  std::shared_ptr<Recording> record(const LaunchRequest& request, const Application& application, const Target& target,
                                    bool wide) const {
    std::shared_ptr<lang::Numbers> numbers;
    lang::Call call = lang::trace(name, target, [&] {
      lang::Recorder& recorder = lang::Recorder::current();
      numbers = recorder.numbers();
      if (wide) recorder.reach(lang::int32_index_limit);
      recorder.set_float_dtype(float_dtype(request.arguments));
      std::vector<KernelParameter> parameters;
      for (const auto& [number, array, input, result] : application.parameters) {
        if (number) {
          parameters.emplace_back(recorder.number_argument(static_cast<int>(parameters.size()), number->dtype()));
        } else {
          parameters.emplace_back(result < 0 ? lang::input(array) : lang::output(array));
        }
      }
      request.body(parameters);
      return request.grid;
    });
    numbers->follow(call);
    ir::mark_contended_stores(call.kernel);
    if (application.device.backend()->identity().options.checked) bind_every_result(call, application.parameters);
    return describe(std::move(call), std::move(numbers), application);
  }

  std::shared_ptr<Recording> describe(lang::Call call, std::shared_ptr<const lang::Numbers> numbers,
                                      const Application& application) const {
    call.buffer_names.clear();
    for (const lang::Operand& buffer : call.buffers) call.buffer_names.push_back(argument_name(buffer.slot));
    std::string text =
        str("grid=", Shape{call.grid.x, call.grid.y, call.grid.z}, '\n', application.device.kernels().key(call.kernel));
    text += join(call.buffer_names, "");
    return std::make_shared<Recording>(std::move(call), std::move(text), std::move(numbers));
  }

  std::shared_ptr<const Recording> find_or_record(const LaunchRequest& request, const Application& application) {
    return wide_enough(request, application, [&](bool wide) -> std::shared_ptr<const Recording> {
      std::string key = recording_key(application, request.grid);
      key += {static_cast<char>(wide), static_cast<char>(ExportScope::is_active())};
      if (auto known = recordings.find(key)) return known;
      return recordings.insert(std::move(key),
                               record(request, application, ExportScope::target_for(application.device), wide));
    });
  }

  /// A program of `jit` has no scalars that vary, so the kernel loads its numbers from further inputs.
  std::shared_ptr<const Recording> load_numbers(const Recording& recording, const TracedNumbers& traced,
                                                Application& application) const {
    lang::Call call = recording.call;
    const auto add_input = [&](const Tensor& x) {
      const lang::Operand array =
          graph::plain_operand(static_cast<int>(application.parameters.size()), x.dtype(), x.node()->layout);
      application.parameters.push_back({.array = array, .input = static_cast<int>(application.inputs.size())});
      application.inputs.push_back(x);
      application.donated.push_back(false);
      return array;
    };
    traced.load(recording.numbers, ExportScope::target_for(application.device), call, add_input);
    return describe(std::move(call), std::make_shared<lang::Numbers>(), application);
  }

  /// The compiler keeps the order of accesses within a buffer, so arguments with the same memory become one.
  void join_aliases(Application& application, const std::vector<int>& in_place) const {
    for (const int place : in_place) {
      const Parameter& written = application.parameters[place];
      const Tensor& x = application.inputs[written.input];
      require(x.node()->layout.distinct_size() >= x.size(), name, ": ", argument_name(place),
              " is broadcast, so it cannot be written in place");
      for (int other = 0; other < std::ssize(application.parameters); ++other) {
        Parameter& parameter = application.parameters[other];
        if (other == place || parameter.input < 0) continue;
        const Overlap shared = overlap(x, application.inputs[parameter.input]);
        // A copy of an input is made before the kernel runs.
        if (shared == Overlap::none || (parameter.result >= 0 && !application.donated[parameter.input])) continue;
        require(shared == Overlap::same && parameter.result < 0, name, ": ", argument_name(place),
                " is written in place, but overlaps ", argument_name(other));
        parameter.array = written.array;
      }
    }
  }

  std::vector<Tensor> run_now(const LaunchRequest& request, Application application) {
    require(TraceScope::current() == 0, name, ": jit cannot replay a write to another library's array");
    const Device& device = application.device;
    for (const Tensor& input : application.inputs) {
      if (!request.at_once)
        require_no_derivative(name + ": writing what depends on a tensor to another library's array", input);
    }
    for (Tensor& input : application.inputs) input = place(input, device);
    // Equal fills that were computed together would share their memory.
    for (const auto& [number, array, input, result] : application.parameters) {
      if (input >= 0 && std::holds_alternative<Out>(request.arguments[array.slot])) eval({application.inputs[input]});
    }
    eval(application.inputs);
    join_aliases(application, request.in_place);

    const std::shared_ptr<const Recording> recording = find_or_record(request, application);
    std::string key = program_key(*recording, application);
    std::shared_ptr<runtime::Program> program = programs.find(key);
    if (!program) {
      program =
          programs.insert(std::move(key), std::make_shared<runtime::Program>(graph_of(application, recording), device));
    }

    std::vector<graph::Storage> inputs;
    inputs.reserve(application.inputs.size());
    for (const Tensor& input : application.inputs) inputs.push_back(*input.node()->value->storage);
    const std::vector<std::shared_ptr<graph::Storage>> outputs =
        program->run(inputs, {}, {.scalars = scalars_for(*recording, application.parameters)});
    if (!request.in_place.empty()) finish_checks(*outputs.front(), device);

    std::vector<Tensor> results;
    for (const auto& [number, array, input, result] : application.parameters) {
      if (result < 0) continue;
      const std::shared_ptr<graph::Storage>& storage = outputs[result];
      results.push_back(storage->owned ? from_storage(storage, array.dtype, Layout::row_major(array.shape), device)
                                       : application.inputs[input]);
    }
    return results;
  }

  std::string name;
  std::vector<std::string> argument_names;
  LruCache<const Recording> recordings{64};
  LruCache<runtime::Program> programs{64};
};

Launcher::Launcher(std::string name, std::vector<std::string> argument_names)
    : state_(std::make_shared<State>(std::move(name), std::move(argument_names))) {}

std::vector<Tensor> Launcher::launch(const LaunchRequest& request) const {
  Application application = sort_arguments(state_->name, request);
  if (request.at_once || !request.in_place.empty()) return state_->run_now(request, std::move(application));
  std::shared_ptr<const Recording> recording = state_->find_or_record(request, application);
  if (request.traced) recording = state_->load_numbers(*recording, *request.traced, application);
  const auto primitive = std::make_shared<UserKernel>(std::move(recording), application.parameters);
  return apply(primitive, application.inputs, application.results, application.device);
}

Explanation Launcher::explain(const LaunchRequest& request, const ExplainOptions& options) const {
  const Application application = sort_arguments(state_->name, request);
  const Target target = runtime::explained_target(application.device, options);
  const auto record = [&](bool wide) { return state_->record(request, application, target, wide); };
  return runtime::explain(graph_of(application, wide_enough(request, application, record)), application.device,
                          options);
}

}  // namespace tensor

std::vector<Tensor> launch_kernel(const std::function<void(const std::vector<KernelParameter>&)>& kernel, Grid grid,
                                  const std::vector<KernelArgument>& arguments, const LaunchOptions& options) {
  return tensor::Launcher(options.name).launch({kernel, grid, arguments, options.device});
}

}  // namespace tegula
