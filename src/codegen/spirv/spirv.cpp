#include "codegen/spirv/spirv.h"

#include <optional>

#include "codegen/codegen.h"
#include "codegen/spirv/matrices.h"
#include "core/hardware.h"

namespace tegula::codegen {
namespace spirv {
namespace {

using spv::BuiltIn;
using spv::Capability;

/// Prints the control flow of a function, and what it does with registers.
class Printer {
 public:
  Printer(const Context& context, const Program& program, bool guarded)
      : module_(context.module), registers_(context, program, guarded) {}
  virtual ~Printer() = default;

  void print(const Block& block) {
    for (const Instruction& it : block) print(it);
    end_run();
  }

 protected:
  virtual void print_other(const Instruction& it) = 0;
  /// Called where a run of instructions ends that neither branch nor touch a variable.
  virtual void end_run() {}

  Module& module_;
  Registers registers_;

 private:
  void print(const Instruction& it) {
    if (!it.blocks.empty() || it.kind == Kind::break_unless || it.kind == Kind::read || it.kind == Kind::assign)
      end_run();
    const auto block = [&](std::size_t i) {
      return i < it.blocks.size() ? std::function<void()>([&, i] { print(it.blocks[i]); }) : nullptr;
    };
    switch (it.kind) {
      case Kind::if_: return module_.if_(registers_[it.arguments[0]], block(0), block(1));
      case Kind::loop: return module_.loop(block(0));
      case Kind::break_unless: return module_.break_unless(registers_[it.arguments[0]]);
      default: return print_other(it);
    }
  }
};

class FunctionPrinter final : public Printer {
 public:
  FunctionPrinter(const Context& context, const Function& function)
      : Printer(context, function.program, false), function_(function) {}

  Id define() {
    std::vector<Id> types;
    types.reserve(function_.parameters.size());
    for (const Dtype dtype : function_.parameters) types.push_back(module_.type(dtype));
    const Id result = module_.type(registers_.dtype(function_.result));
    const Id id = module_.function(result, types, [&](const std::vector<Id>& parameters) {
      parameters_ = parameters;
      print(function_.program.body);
      return registers_[function_.result];
    });
    module_.name(id, function_.name);
    return id;
  }

 private:
  void print_other(const Instruction& it) override {
    it.kind == Kind::parameter ? registers_.set(it.results[0], parameters_[it.immediate]) : registers_.print(it);
  }

  const Function& function_;
  std::vector<Id> parameters_;
};

/// Needs the entry point open.
class KernelPrinter final : public Printer {
 public:
  KernelPrinter(const Context& context, const Program& program)
      : Printer(context, program, true),
        program_(program),
        arguments_(module_, program.buffers.size(), program.scalars),
        global_(module_, program, arguments_, registers_),
        shared_(context, program, registers_, Matrices::spare_bytes(context, program)),
        matrices_(context, registers_, shared_),
        thread_(thread_index(context.target.lanes)) {}

  void run() {
    registers_.set_zero(arguments_.zero());
    const Id row_start =
        apply(Op::OpIMul, module_.built_in(BuiltIn::WorkgroupId, 1), module_.built_in(BuiltIn::NumWorkgroups, 0));
    block_ = apply(Op::OpIAdd, apply(Op::OpIAdd, arguments_.first_block(), row_start),
                   module_.built_in(BuiltIn::WorkgroupId, 0));
    module_.if_(module_.value(Op::OpULessThan, bool_, {block_, arguments_.end_block()}), [&] { print(program_.body); });
  }

 private:
  Id apply(Op op, Id a, Id b) { return module_.value(op, uint32, {a, b}); }

  // Nothing promises that a subgroup is made of neighbouring invocations.
  Id thread_index(int lanes) {
    if (lanes == 1 || program_.threads % lanes != 0) return module_.built_in(BuiltIn::LocalInvocationIndex);
    module_.require(Capability::GroupNonUniform);
    const Id first = apply(Op::OpIMul, module_.built_in(BuiltIn::SubgroupId), module_.word(lanes));
    const Id index = apply(Op::OpIAdd, first, module_.built_in(BuiltIn::SubgroupLocalInvocationId));
    // This changes nothing, but shows the driver the range.
    return apply(Op::OpBitwiseAnd, index, module_.word(program_.threads - 1));
  }

  void draw_ticket() {
    const Id word = module_.type(uint32), first = arguments_.first_block();
    const Id place = shared_.pointer({module_.word(0)}, word, 4);
    module_.if_(module_.value(Op::OpIEqual, bool_, {thread_, module_.word(0)}),
                [&] { shared_.store(place, global_.draw_ticket(apply(Op::OpISub, arguments_.end_block(), first))); });
    global_.barrier(false);
    block_ = apply(Op::OpIAdd, first, shared_.load(word, place));
    global_.barrier(false);
  }

  Id shuffle(const Instruction& it) {
    module_.require(Capability::GroupNonUniformShuffle);
    return module_.value(Op::OpGroupNonUniformShuffleXor, registers_.dtype(it.results[0]),
                         {module_.word(spv::Scope::Subgroup), registers_[it.arguments[0]], module_.word(it.immediate)});
  }

  void print_other(const Instruction& it) override {
    const auto give = [&](Id value) { registers_.set(it.results[0], value); };
    switch (it.kind) {
      case Kind::parameter: return give(arguments_.scalar(it.immediate, registers_.dtype(it.results[0])));
      case Kind::thread_index: return give(thread_);
      case Kind::block_index: return give(block_);
      case Kind::grid_size: return give(arguments_.grid_size(static_cast<int>(it.immediate)));
      case Kind::buffer_address: return give(arguments_.origin(it.immediate));
      case Kind::shuffle: return give(shuffle(it));
      case Kind::await_turn: return program_.ticketed ? draw_ticket() : void();
      case Kind::load_global: return global_.load(it);
      case Kind::store_global: return global_.store(it);
      case Kind::atomic_at: return global_.atomic(it);
      case Kind::raise: return global_.raise(it);
      case Kind::barrier: return global_.barrier(it.immediate == 1);
      case Kind::load_shared: return shared_.load(it);
      case Kind::store_shared: return shared_.store(it);
      case Kind::atomic_shared: return shared_.atomic(it);
      case Kind::load_fragment: return matrices_.load(it);
      case Kind::mma: return matrices_.multiply(it);
      default: return registers_.print(it);
    }
  }

  void end_run() override { matrices_.settle(); }

  const Program& program_;
  Arguments arguments_;
  GlobalMemory global_;
  SharedMemory shared_;
  Matrices matrices_;
  Id thread_, block_;
};

/// Some devices take a mode for float16 only with the same for float64.
void set_float_modes(const Context& context) {
  Module& module = context.module;
  const auto set = [&](Capability capability, spv::ExecutionMode mode, Dtype dtype) {
    module.require(capability);
    module.set_mode(mode, {8 * itemsize(dtype)});
  };
  const bool converts = module.uses(float16) && context.target.converts_half;
  for (const Dtype dtype : {float16, float32, float64}) {
    if (dtype == float16 ? !converts : !module.uses(dtype)) continue;
    set(Capability::SignedZeroInfNanPreserve, spv::ExecutionMode::SignedZeroInfNanPreserve, dtype);
    if (!converts || dtype == float32) continue;
    set(Capability::RoundingModeRTE, spv::ExecutionMode::RoundingModeRTE, dtype);
    if (context.dialect.keeps_subnormal_halves)
      set(Capability::DenormPreserve, spv::ExecutionMode::DenormPreserve, dtype);
  }
}

/// Of Vulkan's atomics on floats, only the addition of float32 is common.
bool has_only_float32_atomics(const ir::Kernel& kernel) {
  bool only = true;
  ir::walk(kernel.body, [&](const ir::Op& op) {
    if (op.code != ir::Opcode::atomic && op.code != ir::Opcode::scatter) return;
    const Dtype dtype = kernel.type(op.result()).dtype;
    only &= dtype == float32 || !is_floating(dtype);
  });
  return only;
}

SpirvKernel translate(Module& module, const ir::Kernel& kernel, Target target, const SpirvDialect& dialect) {
  target.float_atomics &= has_only_float32_atomics(kernel);
  const Program program = lower(kernel, target);
  std::map<const Function*, Id> functions;
  Context context{module, target, dialect};
  context.define = [&](const Function& function) {
    Id& id = functions[&function];
    if (!id) id = FunctionPrinter(context, function).define();
    return id;
  };
  module.main(program.threads, [&] { KernelPrinter(context, program).run(); });
  set_float_modes(context);
  return {module.binary(), program.threads, program.checks, program.ticketed};
}

}  // namespace
}  // namespace spirv

SpirvKernel compile_spirv(const ir::Kernel& kernel, const Target& target, const SpirvDialect& dialect) {
  spirv::Module module(false);
  return spirv::translate(module, kernel, target, dialect);
}

std::string print_spirv(const ir::Kernel& kernel, const Target& target, const SpirvDialect& dialect) {
  spirv::Module module(true);
  spirv::translate(module, kernel, target, dialect);
  return module.text();
}

const Target& typical_vulkan_target() {
  // Never destroyed, since other threads may still compile while the process exits.
  static const Target& target = *new Target([] {
    constexpr auto row = FragmentLayout::row;
    constexpr auto column = FragmentLayout::column;
    constexpr int compute_units = 64;
    const Rates rates = typical_gpu_rates(compute_units);
    const FragmentLayout by_rows{{column(1), column(2), row(0), row(1), row(2)}, {column(0), column(3), row(3)}};
    const FragmentLayout by_columns{{row(1), row(2), column(0), column(1), column(2)}, {row(0), row(3), column(3)}};
    MatrixInstruction half{
        .m = 16, .n = 16, .k = 16, .a = by_rows, .b = by_columns, .c = by_rows, .flops = 6 * rates.flops};
    MatrixInstruction brain = half;
    brain.left = brain.right = bfloat16;
    return Target{.execution = Execution::threads,
                  .compute_units = compute_units,
                  .max_threads = 1024,
                  .block_threads = 256,
                  .resident_threads = 1536,
                  .lanes = 32,
                  .local_bytes = 48 << 10,
                  .rates = rates,
                  .matrix_instructions = {half, brain},
                  .matrix_unit = MatrixUnit::warp,
                  .converts_half = true};
  }());
  return target;
}

}  // namespace tegula::codegen
