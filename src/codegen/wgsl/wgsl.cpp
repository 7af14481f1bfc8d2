#include "codegen/wgsl/wgsl.h"

#include "codegen/wgsl/expressions.h"
#include "codegen/wgsl/global_memory.h"
#include "codegen/wgsl/library.h"
#include "codegen/wgsl/workgroup_memory.h"
#include "core/extent.h"
#include "core/hardware.h"
#include "core/text.h"

namespace tegula::codegen {
namespace wgsl {
namespace {

/// Prints control flow, and what a kernel or a function does with registers.
class Printer {
 public:
  Printer(const Program& program, const Target& target, Calls& calls, bool guarded)
      : program_(program), expressions_(program, target, calls, guarded) {}
  virtual ~Printer() = default;

 protected:
  std::string lines(const Block& block, const std::string& indent) const {
    std::string text;
    for (const Instruction& instruction : block) text += str(indent, statement(instruction, indent), '\n');
    return text;
  }

  virtual std::string statement(const Instruction& instruction, const std::string& indent) const {
    const auto argument = [&](int i) { return name(instruction.arguments[i]); };
    const auto braced = [&](int i) { return str("{\n", lines(instruction.blocks[i], indent + "  "), indent, '}'); };
    switch (instruction.kind) {
      case Kind::variable: return str("var ", name(instruction.results[0]), " = ", argument(0), ';');
      case Kind::assign: return str(argument(0), " = ", argument(1), ';');
      case Kind::if_:
        return str("if (", argument(0), ") ", braced(0), instruction.blocks.size() > 1 ? " else " + braced(1) : "");
      case Kind::loop: return "loop " + braced(0);
      case Kind::break_unless: return str("if (!", argument(0), ") { break; }");
      default: {
        const std::string expression = value(instruction);
        return str("let ", name(instruction.results[0]), " = ", expression, ';');
      }
    }
  }

  virtual std::string value(const Instruction& instruction) const {
    const auto argument = [&](int i) { return name(instruction.arguments[i]); };
    const auto dtype = [&] { return program_.dtype(instruction.results[0]); };
    const auto rounded = [&](int i) { return expressions_.call(rounding_to(instruction.format), argument(i)); };
    const std::int64_t immediate = instruction.immediate;
    switch (instruction.kind) {
      case Kind::constant: return expressions_.literal(dtype(), static_cast<std::uint64_t>(immediate));
      case Kind::compute: return expressions_.compute(instruction);
      // pack2x16float promises neither a rounding nor what becomes of large values.
      case Kind::pack: return str(rounded(0), " | (", rounded(1), " << 16u)");
      case Kind::unpack:
        if (instruction.format == bfloat16) {
          return str("bitcast<f32>(", argument(0), immediate == 0 ? " << 16u)" : " & 0xffff0000u)");
        }
        if (instruction.opcode != ir::Opcode::bitcast)
          return str("unpack2x16float(", argument(0), ").", "xy"[immediate]);
        return expressions_.call(widening_of_float16(), argument(0) + (immediate == 0 ? "" : " >> 16u"));
      case Kind::join: return Expressions::from_words(str("vec2u(", argument(0), ", ", argument(1), ')'), dtype());
      case Kind::split: return str(words_of(instruction.arguments[0]), '.', "xy"[immediate]);
      case Kind::fence: return str("fence_", type_name(dtype()), '(', argument(0), ')');
      case Kind::read: return argument(0);
      default: fail(ErrorCode::internal, "an instruction for CUDA reached the WGSL printer");
    }
  }

  std::string words_of(Reg reg) const { return Expressions::to_words(name(reg), program_.dtype(reg)); }

  const Program& program_;
  Expressions expressions_;
};

class FunctionPrinter final : public Printer {
 public:
  FunctionPrinter(const Function& function, const Target& target, Calls& calls)
      : Printer(function.program, target, calls, false), function_(function) {}

  std::string definition() const {
    std::vector<std::string> parameters;
    parameters.reserve(function_.parameters.size());
    for (const Dtype dtype : function_.parameters)
      parameters.push_back(str('x', parameters.size(), ": ", type_name(dtype)));
    return str("fn ", function_.name, '(', join(parameters, ", "), ") -> ", type_name(program_.dtype(function_.result)),
               " {\n", lines(program_.body, "  "), "  return ", name(function_.result), ";\n}\n");
  }

 private:
  std::string value(const Instruction& instruction) const override {
    return instruction.kind == Kind::parameter ? str('x', instruction.immediate) : Printer::value(instruction);
  }

  const Function& function_;
};

class KernelPrinter final : public Printer {
 public:
  KernelPrinter(const Program& program, const Target& target, Calls& calls)
      : Printer(program, target, calls, true),
        global_(program, target, expressions_),
        shared_(program, target, expressions_) {}

  std::string module() const {
    return str(global_.declarations(), shared_.declarations(), "\n@compute @workgroup_size(", program_.threads, ")\n",
               "fn main(@builtin(local_invocation_index) invocation: u32, @builtin(workgroup_id) group: vec3u) {\n",
               "  let thread = i32(invocation);\n",
               "  let block = launch.first_block + group.y * launch.row_blocks + group.x;\n",
               "  if (block >= launch.blocks) { return; }\n", lines(program_.body, "  "), "}\n");
  }

 private:
  std::string statement(const Instruction& instruction, const std::string& indent) const override {
    const auto argument = [&](int i) { return name(instruction.arguments[i]); };
    switch (instruction.kind) {
      case Kind::load_global: return global_.load(instruction);
      case Kind::store_global: return global_.store(instruction);
      case Kind::atomic: return global_.atomic(instruction);
      case Kind::load_shared: return shared_.load(instruction);
      case Kind::store_shared: return shared_.store(instruction);
      case Kind::atomic_shared: return shared_.atomic(instruction);
      case Kind::barrier:
        return instruction.immediate == 1 ? "storageBarrier(); workgroupBarrier();" : "workgroupBarrier();";
      case Kind::raise:
        return str("raise(", instruction.immediate, "u, array(", argument(0), ", ", argument(1), ", ", argument(2),
                   ", ", argument(3), "));");
      default: return Printer::statement(instruction, indent);
    }
  }

  std::string value(const Instruction& instruction) const override {
    const auto dtype = [&] { return program_.dtype(instruction.results[0]); };
    const std::int64_t immediate = instruction.immediate;
    switch (instruction.kind) {
      case Kind::parameter: return Expressions::from_words(str("launch.scalar", immediate), dtype());
      case Kind::thread_index: return "thread";
      case Kind::block_index: return "i32(block)";
      case Kind::launched_blocks: return "i32(launch.blocks)";
      case Kind::grid_size: return str("launch.grid.", "xyz"[immediate]);
      case Kind::shuffle: return str("subgroupShuffleXor(", name(instruction.arguments[0]), ", ", immediate, "u)");
      case Kind::uniform:
        return Expressions::from_words(str(shared_.agreement(), "(thread, ", words_of(instruction.arguments[0]), ')'),
                                       dtype());
      default: return Printer::value(instruction);
    }
  }

  GlobalMemory global_;
  WorkgroupMemory shared_;
};

}  // namespace
}  // namespace wgsl

const Target& browser_target() {
  // Never destroyed, since other threads may still compile while the process exits.
  static const Target& target = *new Target{.execution = Execution::threads,
                                            .compute_units = 32,
                                            .max_threads = 256,
                                            .block_threads = 256,
                                            .resident_threads = 1024,
                                            .local_bytes = 16 << 10,
                                            .rates = typical_gpu_rates(32),
                                            .has_addresses = false,
                                            .typed_shared_memory = true,
                                            .proves_uniformity = true,
                                            .ordered_atomics = false,
                                            .float_atomics = false,
                                            .int64_atomics = false,
                                            .has_int64 = false,
                                            .has_float64 = false,
                                            .max_bindings = 7,  // The eighth is for the report of checks.
                                            .max_binding_bytes = (128 << 20) - wgsl_window_alignment,
                                            .max_buffer_bytes = 256 << 20,
                                            .exclusive_writes = true};
  return target;
}

std::string print_wgsl(const Program& program, const Target& target) {
  wgsl::Calls calls;
  const std::string kernel = wgsl::KernelPrinter(program, target, calls).module();
  std::string module;
  for (const auto& [name, function] : calls) module += wgsl::FunctionPrinter(*function, target, calls).definition();
  module += kernel;
  return wgsl::Library::of(target).needed_by(module) + module;
}

WgslLaunch WgslLaunch::fold(const Grid& grid, std::int64_t first, std::int64_t end, std::uint32_t first_check) {
  constexpr std::int64_t max_row_blocks = 65'535;
  const auto word = [](std::int64_t n) { return static_cast<std::uint32_t>(n); };
  return {.blocks = word(end),
          .row_blocks = word(ceil_div(end - first, ceil_div(end - first, max_row_blocks))),
          .first_check = first_check,
          .grid = {word(grid.x), word(grid.y), word(grid.z)},
          .first_block = word(first)};
}

}  // namespace tegula::codegen
