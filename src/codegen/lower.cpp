// Every pass from the tile IR to the thread IR, in order.
#include "codegen/codegen.h"
#include "codegen/concurrency.h"
#include "codegen/lower/lowering.h"
#include "codegen/passes/passes.h"
#include "core/text.h"

namespace tegula::codegen {

namespace {

struct Plan {
  bool pipelined;
  bool in_pieces;
};

/// Each is slower than the one before, and takes less shared memory.
constexpr std::array<Plan, 3> plans = {{{true, false}, {false, false}, {false, true}}};

}  // namespace

Program lower(ir::Kernel kernel, const Target& target) {
  ir::walk(kernel.body, [&](const ir::Op& op) {
    if (!target.has_float64 && !op.results.empty() && kernel.type(op.result()).dtype == float64) {
      fail(ErrorCode::unsupported, "kernel '", kernel.name, "' uses float64, which this device lacks");
    }
  });
  require_atomics(kernel, target);

  for (const auto pass : {pad_tiles, orient_loads, expand_skinny_dots}) {
    pass(kernel);
    ir::simplify(kernel);
  }
  const ThreadBlock block = ThreadBlock::choose(kernel, target);

  Program program;
  std::optional<ir::Location> overflow;
  for (const auto [pipelined, in_pieces] : plans) {
    ir::Kernel staged = kernel;
    stage_operands(staged, block, in_pieces);
    ir::simplify(staged);
    const Rings rings = pipelined ? pipeline_loads(staged, block, target) : Rings();
    ir::verify(staged);
    Lowering lowering(staged, block, rings, target);
    program = lowering.run();
    overflow = lowering.overflow();
    if (!overflow) return program;
  }
  fail(ErrorCode::unsupported, ir::to_string(*overflow), "kernel '", kernel.name, "' needs ",
       program.shared_bytes[vectors] + program.shared_bytes[words], " bytes of shared memory and the device has ",
       target.local_bytes, "; use smaller tiles");
}

}  // namespace tegula::codegen
