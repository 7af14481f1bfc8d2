#include "interpreter/gpus.h"

#include "codegen/wgsl/wgsl.h"
#include "device/cuda/compiler.h"

namespace tegula::interpreter {
namespace {

constexpr auto row = codegen::FragmentLayout::row;
constexpr auto column = codegen::FragmentLayout::column;

using Instructions = std::array<codegen::MatrixInstruction, 2>;

Instructions in_half_precision(const codegen::MatrixInstruction& mma) {
  Instructions both{mma, mma};
  both[1].operand = bfloat16;
  return both;
}

Gpu with(const Instructions& instructions) {
  return {{.compute_units = 32,
           .max_threads = 1024,
           .lanes = instructions[0].threads(),
           .local_bytes = 64 << 10,
           .matrix_unit = MatrixUnit::warp},
          instructions};
}

Gpu card(const cuda::Architecture& architecture) {
  return {architecture.target(), codegen::matrix_instructions(architecture.target())};
}

}  // namespace

Gpu hopper() { return card({90}); }

Gpu ampere() { return card({80, true}); }

Gpu webgpu_card() {
  Target target = codegen::browser_target;
  target.max_threads = 1024;
  target.lanes = 32;
  target.local_bytes = 48 << 10;
  return {target};
}

Gpu subgroups_of_16() {
  const std::vector columns = {column(0), column(1), column(2), column(3)};
  static const Instructions instructions = in_half_precision({.m = 8,
                                                              .n = 16,
                                                              .k = 16,
                                                              .a = {columns, {row(0), row(1), row(2)}},
                                                              .b = {columns, {row(0), row(1), row(2), row(3)}},
                                                              .c = {columns, {row(0), row(1), row(2)}}});
  return with(instructions);
}

Gpu subgroups_of_64() {
  const codegen::FragmentLayout by_columns{{column(0), column(1), column(2), column(3), row(2), row(3)},
                                           {row(0), row(1)}};
  const codegen::FragmentLayout by_rows{{row(0), row(1), row(2), row(3), column(2), column(3)}, {column(0), column(1)}};
  static const Instructions instructions =
      in_half_precision({.m = 16, .n = 16, .k = 16, .a = by_rows, .b = by_columns, .c = by_columns});
  return with(instructions);
}

}  // namespace tegula::interpreter
