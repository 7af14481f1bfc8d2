// Plans a traced function for a browser, and fixes every buffer, binding and uniform.
#include <algorithm>
#include <array>
#include <bit>
#include <map>

#include "codegen/codegen.h"
#include "codegen/wgsl/wgsl.h"
#include "codegen/workload.h"
#include "core/extent.h"
#include "export/bundle.h"
#include "graph/fusion.h"
#include "graph/plan.h"
#include "lang/print.h"
#include "tensor/apply.h"
#include "tensor/traced_function.h"

namespace tegula::web {
namespace {

using codegen::browser_target;
constexpr std::int64_t window_alignment = codegen::wgsl_window_alignment;
/// Kernels may see a buffer as an array of vectors.
constexpr std::int64_t vector_bytes = 16;
/// A visitor's GPU may be a weak integrated one.
constexpr int fewest_compute_units = 16;
/// Weights share a buffer up to this size.
constexpr std::int64_t shared_buffer_bytes = 64 << 20;

/// The bytes that something reaches.
struct Span {
  std::int64_t begin = 0;
  std::int64_t end = 0;

  bool empty() const { return begin >= end; }
  void include(const Span& other) {
    if (!other.empty()) *this = empty() ? other : Span{std::min(begin, other.begin), std::max(end, other.end)};
  }
};

Span span_of(const lang::Operand& operand, std::int64_t offset) {
  const graph::Layout layout = graph::layout_of(operand);
  return {offset + layout.begin() * itemsize(operand.dtype), offset + layout.end() * itemsize(operand.dtype)};
}

class Compiler {
 public:
  Compiler(const tensor::TracedFunction& function, std::vector<Port> inputs, std::vector<Port> outputs)
      : function_(function),
        plan_(graph::plan(function.graph(), browser_target())),
        calls_(graph::record(plan_.steps, [](const graph::Step& step) { return step.record(browser_target()); })),
        bundle_{.inputs = std::move(inputs), .outputs = std::move(outputs)},
        homes_(function.graph().inputs.size()) {}

  Bundle run() && {
    bundle_.report = allocate(sizeof(codegen::CheckReport));
    for (int& spare : spares_) spare = allocate(window_alignment * browser_target().max_bindings).buffer;
    for (Port& input : bundle_.inputs) input.range = allocate(input.range.bytes);
    for (const auto& feed : function_.feeds()) {
      homes_[feed.input].buffer = bundle_.inputs[feed.argument.position].range.buffer;
    }
    for (const std::int64_t bytes : plan_.allocations) homes_.push_back({allocate(bytes).buffer});
    pack_weights(survey());
    place_outputs();
    for (std::size_t step = 0; step < plan_.steps.size(); ++step) add_launch(step);
    return std::move(bundle_);
  }

 private:
  const lang::Call& call_of(std::size_t step) const { return calls_.distinct[calls_.places[step]]; }

  Range allocate(std::int64_t bytes) {
    bundle_.buffers.push_back({std::max(round_up(bytes, vector_bytes), vector_bytes)});
    return {static_cast<int>(bundle_.buffers.size()) - 1, 0, bytes};
  }

  /// The buffer of the plan that holds a result.
  int buffer_of(const tensor::TracedFunction::Result& result) const {
    if (result.output >= 0) return plan_.outputs[result.output];
    const auto& constants = function_.constants();
    if (result.constant) return static_cast<int>(std::ranges::find(constants, result.constant) - constants.begin());
    const auto position = [](const auto& feed) { return feed.argument.position; };
    return std::ranges::find(function_.feeds(), result.argument, position)->input;
  }

  /// What the program reaches of each buffer of the plan. Refuses what a browser cannot hold.
  std::vector<Span> survey() const {
    std::vector<Span> reached(homes_.size());
    for (std::size_t i = 0; i < bundle_.outputs.size(); ++i) {
      reached[buffer_of(function_.results()[i])].include({0, bundle_.outputs[i].range.bytes});
    }
    for (std::size_t step = 0; step < plan_.steps.size(); ++step) {
      const auto refuse = [&](const auto&... reason) {
        fail(ErrorCode::unsupported, "export_web: kernel '", plan_.steps[step].name, "' ", reason...);
      };
      for (const lang::Operand& operand : call_of(step).buffers) {
        if (operand.slot == lang::print_slot) refuse("calls print, which an export cannot");
        const graph::Place& place = plan_.places[operand.slot];
        Span& span = reached[place.buffer];
        span.include(span_of(operand, place.offset));
        const int home = homes_[place.buffer].buffer;
        const std::int64_t bytes = home < 0 ? span.end - first_kept(span) : bundle_.buffers[home].bytes;
        if (bytes <= browser_target().max_buffer_bytes) continue;
        refuse("uses ", operand.dtype, operand.shape, ", which needs ", bytes, " bytes, more than the ",
               browser_target().max_buffer_bytes >> 20, " MiB of a browser's buffer");
      }
    }
    return reached;
  }

  /// Leaving out whole vectors keeps the alignment that the kernels were made for.
  static std::int64_t first_kept(const Span& span) { return span.begin / vector_bytes * vector_bytes; }

  void pack_weights(const std::vector<Span>& reached) {
    int buffer = -1;
    for (std::size_t input = 0; input < function_.constants().size(); ++input) {
      const std::shared_ptr<graph::Value>& constant = function_.constants()[input];
      if (!constant) continue;
      const std::int64_t first = first_kept(reached[input]);
      const std::int64_t bytes = reached[input].end - first;
      if (buffer < 0 || std::ssize(bundle_.buffers[buffer].weights) + bytes > shared_buffer_bytes) {
        buffer = allocate(0).buffer;
      }
      auto& [size, weights] = bundle_.buffers[buffer];
      const std::int64_t offset = std::ssize(weights);
      homes_[input] = {buffer, offset - first};

      // A kernel may have read the elements as another dtype, and so have stopped within one.
      const int width = itemsize(constant->type.dtype);
      const std::int64_t count = ceil_div(bytes, width);
      weights.resize(size = round_up(offset + std::max(bytes, vector_bytes), vector_bytes));
      tensor::make_tensor(constant, graph::Layout::of({count}, {1}, first / width))
          .copy_to(std::as_writable_bytes(std::span(weights).subspan(offset, count * width)));
    }
  }

  void place_outputs() {
    for (std::size_t i = 0; i < bundle_.outputs.size(); ++i) {
      Range& range = bundle_.outputs[i].range;
      const graph::Place& home = homes_[buffer_of(function_.results()[i])];
      range = {home.buffer, home.offset, range.bytes};
    }
  }

  void add_launch(std::size_t step) {
    const lang::Call& call = call_of(step);
    if (call.grid.x <= 0 || call.grid.y <= 0 || call.grid.z <= 0) return;
    const Compiled& kernel = find_kernel(call.kernel);
    std::vector<std::uint64_t> scalars = call.scalars;
    if (const auto turn = plan_.steps[step].turn) scalars.front() = *turn;
    std::vector<Range> bindings;
    std::vector<std::uint64_t> arguments;
    arguments.reserve(call.buffers.size() + call.scalars.size());
    for (std::size_t i = 0; i < call.buffers.size(); ++i) {
      arguments.push_back(bind(call.buffers[i], call.kernel.buffers[i], bindings));
    }
    arguments.insert(arguments.end(), scalars.begin(), scalars.end());
    if (kernel.first_check != 0) bindings.push_back(bundle_.report);

    for (const auto& [first, end, seconds] : kernel.workload.divide(call.grid, scalars, "export_web")) {
      const auto header = codegen::WgslLaunch::fold(call.grid, first, end, kernel.first_check);
      Bundle::Launch launch{kernel.number, header.rows(), header.row_blocks, seconds, {}, bindings};
      const auto add_uniform = [&](auto value) {
        const auto words = std::bit_cast<std::array<std::uint32_t, sizeof value / 4>>(value);
        launch.uniforms.insert(launch.uniforms.end(), words.begin(), words.end());
      };
      add_uniform(header);
      for (const std::uint64_t argument : arguments) add_uniform(argument);
      bundle_.launches.push_back(std::move(launch));
    }
  }

  /// Adds the windows of `operand`, and gives the distance from the first to its origin. They are no larger than they
  /// must be, since browsers let no writable binding overlap another.
  std::int64_t bind(const lang::Operand& operand, const ir::BufferParameter& parameter,
                    std::vector<Range>& bindings) const {
    const graph::Place& place = plan_.places[operand.slot];
    const graph::Place& home = homes_[place.buffer];
    const Span span = span_of(operand, home.offset + place.offset);
    const std::int64_t start = span.begin / window_alignment * window_alignment;
    const std::int64_t most = codegen::wgsl_window_bytes(browser_target());
    for (int window = 0; window < parameter.bindings; ++window) {
      const std::int64_t at = start + window * most;
      // WebGPU forbids an empty binding.
      bindings.push_back(span.empty() || at >= span.end
                             ? Range{spares_[parameter.writable], std::ssize(bindings) * window_alignment, vector_bytes}
                             : Range{home.buffer, at, std::min(round_up(span.end, vector_bytes) - at, most)});
    }
    return home.offset + place.offset + operand.offset * itemsize(operand.dtype) - start;
  }

  struct Compiled {
    int number = 0;
    std::uint32_t first_check = 0;  ///< 0 if it has none.
    codegen::Workload workload;
  };

  const Compiled& find_kernel(const ir::Kernel& kernel) {
    const auto [entry, is_new] = compiled_.try_emplace(ir::to_string(kernel));
    Compiled& compiled = entry->second;
    if (!is_new) return compiled;

    const codegen::Program program = codegen::lower(kernel, browser_target());
    std::vector<bool> writable;
    for (const ir::BufferParameter& buffer : program.buffers) {
      writable.insert(writable.end(), buffer.bindings, buffer.writable);
    }
    if (std::ssize(writable) > browser_target().max_bindings) {
      fail(ErrorCode::unsupported, "export_web: the arguments of kernel '", kernel.name, "' take ", writable.size(),
           " bindings, and a browser has ", browser_target().max_bindings);
    }
    if (!program.checks.empty()) {
      writable.push_back(true);
      compiled.first_check = static_cast<std::uint32_t>(bundle_.checks.size() + 1);
      bundle_.checks.insert(bundle_.checks.end(), program.checks.begin(), program.checks.end());
    }
    compiled.workload = {kernel, {.compute_units = fewest_compute_units}};
    compiled.number = static_cast<int>(bundle_.kernels.size());
    bundle_.kernels.push_back({kernel.name, codegen::print_wgsl(program, browser_target()), std::move(writable)});
    return compiled;
  }

  const tensor::TracedFunction& function_;
  graph::Plan plan_;
  graph::Calls calls_;
  Bundle bundle_;
  /// By buffer of the plan: where its first byte is, or would be, among the bundle's.
  std::vector<graph::Place> homes_;
  std::array<int, 2> spares_{};               ///< Bound in place of empty arrays: one to read, and one to write.
  std::map<std::string, Compiled> compiled_;  ///< By the kernel's text.
};

}  // namespace

Bundle compile(const tensor::TracedFunction& function, std::vector<Port> inputs, std::vector<Port> outputs) {
  return Compiler(function, std::move(inputs), std::move(outputs)).run();
}

}  // namespace tegula::web
