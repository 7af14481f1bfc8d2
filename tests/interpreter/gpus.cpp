#include "interpreter/gpus.h"

#include "codegen/cuda/architecture.h"
#include "codegen/spirv/spirv.h"
#include "codegen/wgsl/wgsl.h"
#include "core/hardware.h"

namespace tegula::interpreter {
namespace {

constexpr auto row = FragmentLayout::row;
constexpr auto column = FragmentLayout::column;

/// A GPU that has `mma` for half precision and int8.
Target with(MatrixInstruction mma) {
  mma.flops = 1e14;
  Target target{.execution = Execution::threads,
                .compute_units = 32,
                .max_threads = 1024,
                .block_threads = 256,
                .resident_threads = 2048,
                .lanes = mma.threads(),
                .local_bytes = 64 << 10,
                .rates = typical_gpu_rates(32),
                .matrix_unit = MatrixUnit::warp,
                .can_sleep = true,
                .converts_half = true};
  for (const Dtype dtype : {float16, bfloat16, int8}) {
    mma.left = mma.right = dtype;
    mma.accumulator = dtype == int8 ? int32 : float32;
    target.matrix_instructions.push_back(mma);
  }
  return target;
}

}  // namespace

Target hopper() { return cuda::Architecture{90}.target(); }

Target ampere() { return cuda::Architecture{80, true}.target(); }

Target webgpu_card() {
  Target target = codegen::browser_target();
  target.max_threads = 1024;
  target.lanes = 32;
  target.local_bytes = 48 << 10;
  return target;
}

Target subgroups_of_16() {
  const std::vector columns = {column(0), column(1), column(2), column(3)};
  return with({.m = 8,
               .n = 16,
               .k = 16,
               .a = {columns, {row(0), row(1), row(2)}},
               .b = {columns, {row(0), row(1), row(2), row(3)}},
               .c = {columns, {row(0), row(1), row(2)}}});
}

Target subgroups_of_64() {
  const FragmentLayout by_columns{{column(0), column(1), column(2), column(3), row(2), row(3)}, {row(0), row(1)}};
  const FragmentLayout by_rows{{row(0), row(1), row(2), row(3), column(2), column(3)}, {column(0), column(1)}};
  return with({.m = 16, .n = 16, .k = 16, .a = by_rows, .b = by_columns, .c = by_columns});
}

Target vulkan_card() { return codegen::typical_vulkan_target(); }

Target rdna3() {
  constexpr FragmentLayout::Bit copy = FragmentLayout::copy();
  Target target = with({.m = 16,
                        .n = 16,
                        .k = 16,
                        .a = {{row(0), row(1), row(2), row(3), copy}, {column(0), column(1), column(2), column(3)}},
                        .b = {{column(0), column(1), column(2), column(3), copy}, {row(0), row(1), row(2), row(3)}},
                        .c = {{column(0), column(1), column(2), column(3), row(0)}, {row(1), row(2), row(3)}}});
  target.can_sleep = false;
  return target;
}

}  // namespace tegula::interpreter
