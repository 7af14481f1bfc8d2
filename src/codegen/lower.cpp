// Every pass from the tile IR to the thread IR, in order.
#include <algorithm>

#include "codegen/codegen.h"
#include "codegen/concurrency.h"
#include "codegen/lower/defer_loads.h"
#include "codegen/lower/lowering.h"
#include "codegen/lower/reorder.h"
#include "codegen/passes/passes.h"
#include "codegen/report.h"
#include "core/text.h"

namespace tegula::codegen {
namespace {

struct Plan {
  bool pipelined;
  bool in_pieces;
  bool by_multiply_adds = false;  ///< Even where a matrix instruction would serve.
  bool may_fill_memory = false;
};

/// Each is slower than the one before, and takes less shared memory.
constexpr std::array<Plan, 5> plans = {
    {{true, false, false, true}, {true, false}, {false, false}, {false, true}, {false, true, true}}};

/// The last plan is only for targets that pad their operands. These have so little shared memory that they would
/// otherwise refuse kernels which the same card runs without its matrix instructions.
const Plan& last_plan(const Target& target) {
  const bool pads = !std::ranges::all_of(target.matrix_instructions, &MatrixInstruction::has_matrix_loads);
  return pads ? plans.back() : plans[plans.size() - 2];
}

/// A kernel on its way, and what has been decided about it.
struct State {
  ir::Kernel kernel;
  const Target& target;
  Plan plan;
  ThreadBlock block;
  Rings rings;
  Remarks remarks;
  Program program;
  std::optional<ir::Location> overflow;  ///< Where the program first takes more shared memory than there is.
};

struct Pass {
  std::string_view name;
  void (*run)(State&);
  bool then_simplify = false;
};

void choose_thread_block(State& it) {
  if (it.plan.by_multiply_adds) {
    Target plain = it.target;
    plain.matrix_instructions = {};
    it.block = ThreadBlock::choose(it.kernel, plain);
  } else {
    it.block = ThreadBlock::choose(it.kernel, it.target);
  }
  remark_on_products(it.kernel, it.block, it.remarks);
}

void lower_to_threads(State& it) {
  ir::verify(it.kernel);
  Lowering lowering(it.kernel, it.block, it.rings, it.target);
  it.program = lowering.run();
  defer_loads(it.program);
  copy_under_products(it.program);
  order_epilogue(it.program);
  it.overflow = lowering.overflow();
}

// clang-format off
constexpr auto passes = std::to_array<Pass>({
    {"expand_dequantize",   [](State& it) { expand_dequantize(it.kernel, it.target); }},
    {"pad_tiles",           [](State& it) { pad_tiles(it.kernel); }, true},
    {"orient_loads",        [](State& it) { orient_loads(it.kernel); }, true},
    {"expand_skinny_dots",  [](State& it) { expand_skinny_dots(it.kernel, it.remarks); }, true},
    {"skip_idle_steps",     [](State& it) { skip_idle_steps(it.kernel, it.target); }},
    {"swap_packed_operands", [](State& it) { swap_packed_operands(it.kernel, it.target); }},
    {"choose_thread_block", choose_thread_block},
    {"stage_operands",      [](State& it) { stage_operands(it.kernel, it.block, it.plan.in_pieces); }, true},
    {"stage_packed_loads",  [](State& it) { if (it.plan.pipelined) stage_packed_loads(it.kernel, it.block, it.target); }},
    {"stage_row_loads",     [](State& it) { if (it.plan.pipelined) stage_row_loads(it.kernel, it.block, it.target); }},
    {"pipeline_loads",      [](State& it) {
       if (it.plan.pipelined) it.rings = pipeline_loads(it.kernel, it.block, it.target, it.plan.may_fill_memory, it.remarks);
     }},
    {"specialise_warps",    [](State& it) { specialise_warps(it.kernel, it.rings); }},
    {"rotate_loops",        [](State& it) { rotate_loops(it.kernel, it.block, it.rings, it.remarks); }},
    {"defer_waits",         [](State& it) { defer_waits(it.kernel, it.block, it.rings, it.remarks); }},
    {"overlap_steps",       [](State& it) { overlap_steps(it.kernel, it.block, it.rings, it.remarks); }},
    {"multicast_loads",     [](State& it) { multicast_loads(it.kernel, it.target, it.rings, it.remarks); }},
    {"prefetch_loads",      [](State& it) { prefetch_loads(it.kernel, it.block, it.target); }},
    {"lower",               lower_to_threads},
});
// clang-format on

State run(std::span<const Pass> list, const ir::Kernel& kernel, const Target& target, Plan plan) {
  State state{kernel, target, plan};
  for (const Pass& pass : list) {
    pass.run(state);
    if (pass.then_simplify) ir::simplify(state.kernel);
  }
  return state;
}

/// By the first plan that fits.
State compile(const ir::Kernel& kernel, const Target& target) {
  ir::walk(kernel.body, [&](const ir::Op& op) {
    if (!target.has_float64 && !op.results.empty() && kernel.type(op.result()).dtype == float64) {
      fail(ErrorCode::unsupported, "kernel '", kernel.name, "' uses float64, which this device lacks");
    }
  });
  require_atomics(kernel, target);

  Remarks failures;
  for (const Plan* plan = plans.data();; ++plan) {
    State state = run(passes, kernel, target, *plan);
    state.remarks.insert(state.remarks.end(), failures.begin(), failures.end());
    if (!state.overflow) return state;
    if (plan->may_fill_memory) continue;
    const std::int64_t bytes = state.program.shared_bytes[vectors] + state.program.shared_bytes[words];
    const char* lost = plan->pipelined   ? "all pipelining"
                       : plan->in_pieces ? "every matrix instruction"
                                         : "whole operands in shared memory";
    failures.push_back(
        {*state.overflow, str(lost, ", which would take ", bytes, " bytes of ", target.local_bytes), true});
    if (plan != &last_plan(target)) continue;
    fail(ErrorCode::unsupported, ir::to_string(*state.overflow), "kernel '", kernel.name, "' needs ", bytes,
         " bytes of shared memory and the device has ", target.local_bytes, "; use smaller tiles");
  }
}

}  // namespace

Program lower(const ir::Kernel& kernel, const Target& target) { return compile(kernel, target).program; }

std::string report(const ir::Kernel& kernel, const Target& target) {
  State state = compile(kernel, target);
  remark_on_source(kernel, state.program, target, state.remarks);
  return format_report(state.remarks, state.program);
}

void require_pass(std::string_view name) {
  if (std::ranges::count(passes, name, &Pass::name) > 0) return;
  std::vector<std::string> names;
  names.reserve(passes.size());
  for (const Pass& pass : passes) names.emplace_back(pass.name);
  fail(ErrorCode::invalid_argument, "explain: no pass is called '", name, "'; the passes are ", join(names, ", "));
}

std::string print_after(std::string_view pass, const ir::Kernel& kernel, const Target& target) {
  require_pass(pass);
  const State whole = compile(kernel, target);
  if (pass == passes.back().name) return to_string(whole.program);
  const State state =
      run({passes.begin(), std::ranges::find(passes, pass, &Pass::name) + 1}, kernel, target, whole.plan);
  std::string text = state.block.threads > 1 ? str("block of ", state.block.threads, " threads\n") : "";
  for (const auto& [name, ring] : state.rings)
    text += str(name, ": ", ir::to_string(ring.type), " by ", ring.describe_means(), '\n');
  return text + ir::to_string(state.kernel);
}

}  // namespace tegula::codegen
