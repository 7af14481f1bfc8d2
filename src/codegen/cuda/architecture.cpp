#include "codegen/cuda/architecture.h"

#include <algorithm>

#include "core/bits.h"
#include "core/extent.h"
#include "core/text.h"

namespace tegula::cuda {
namespace {

constexpr auto row = FragmentLayout::row;
constexpr auto column = FragmentLayout::column;

constexpr std::int64_t kibibyte = 1024;
/// What every card from sm_80 on gives a block.
constexpr std::int64_t baseline_shared_bytes = 99 * kibibyte;

bool uses_hopper(const Architecture& architecture) { return architecture.capability == 90 && !architecture.baseline; }
bool has_float8(const Architecture& architecture) { return architecture.capability >= 89 && !architecture.baseline; }

/// `mma.sync`. Whatever the dtype, a row of an operand is 32 bytes, of which a thread holds two words.
MatrixInstruction mma(Dtype left, Dtype right, double half_flops) {
  const int word = exact_log2(4 / itemsize(left));  // The bits of k that count the elements of a word.
  MatrixInstruction result{.m = 16,
                           .n = 8,
                           .k = 8 << word,
                           .left = left,
                           .right = right,
                           .accumulator = is_integer(left) ? int32 : float32,
                           .precision = left == float32 ? Precision::tf32 : Precision::full,
                           .a = {{column(word), column(word + 1), row(0), row(1), row(2)}},
                           .b = {{row(word), row(word + 1), column(0), column(1), column(2)}},
                           .c = {{column(1), column(2), row(0), row(1), row(2)}, {column(0), row(3)}},
                           .has_matrix_loads = true,
                           .needs_k_contiguous = itemsize(left) != 2,
                           .most_terms = is_float8(left) ? 128 : 0,  // It keeps about 14 bits.
                           .flops = half_flops * 2 / itemsize(left)};
  for (int bit = 0; bit < word; ++bit) {
    result.a.elements.push_back(column(bit));
    result.b.elements.push_back(row(bit));
  }
  result.a.elements.insert(result.a.elements.end(), {row(3), column(word + 2)});
  result.b.elements.push_back(row(word + 2));
  return result;
}

/// Four warps, one below the other, each with the fragments of several `mma` side by side.
MatrixInstruction wgmma(MatrixInstruction group, int n) {
  for (int bit = exact_log2(group.n); bit < exact_log2(n); ++bit) group.c.elements.push_back(column(bit));
  for (FragmentLayout* layout : {&group.a, &group.c}) layout->threads.insert(layout->threads.end(), {row(4), row(5)});
  group.scope = MatrixUnit::warpgroup;
  group.m *= 4;
  group.n = n;
  group.b = {};
  return group;
}

std::vector<MatrixInstruction> matrix_instructions(const Architecture& architecture, double half_flops) {
  std::vector<std::pair<Dtype, Dtype>> operands = {{float16, float16}, {bfloat16, bfloat16}, {float32, float32}};
  const auto add_pairs = [&](Dtype a, Dtype b) { operands.insert(operands.end(), {{a, a}, {a, b}, {b, a}, {b, b}}); };
  add_pairs(int8, uint8);
  if (has_float8(architecture)) add_pairs(float8_e4m3fn, float8_e5m2);
  // Hopper's warps reach only part of what its warpgroups do.
  const double warp_flops = architecture.capability == 90 ? 0.5 * half_flops : half_flops;
  std::vector<MatrixInstruction> table;
  for (const auto& [left, right] : operands) {
    table.push_back(mma(left, right, warp_flops));
    // A wider FP8 result would not fit in registers beside the float32 total that it is added to.
    const int widest = is_float8(left) ? 128 : 256;
    for (int n = 16; uses_hopper(architecture) && n <= widest; n *= 2) {
      table.push_back(wgmma(mma(left, right, half_flops), n));
    }
  }
  return table;
}

}  // namespace

std::string Architecture::name() const { return str("sm_", capability, uses_hopper(*this) ? "a" : ""); }

Target Architecture::target(const Card& card) const {
  const bool hopper = uses_hopper(*this);
  const bool data_centre = capability == 80 || capability == 90 || capability == 100;
  const double cycles = card.multiprocessors * card.hertz;
  const int half_flops_a_cycle = capability == 90 ? 4096 : data_centre ? 2048 : 512;
  return {.execution = Execution::threads,
          .compute_units = card.multiprocessors,
          .max_threads = 1024,
          .block_threads = 256,
          .resident_threads = data_centre ? 2048 : 1536,
          .lanes = 32,
          .local_bytes = baseline ? std::min(card.shared_bytes, baseline_shared_bytes) : card.shared_bytes,
          .rates = {.bandwidth = card.bandwidth,
                    .cache_bandwidth = 58 * cycles,
                    .flops = (capability == 80 ? 128 : 256) * cycles,
                    .launch_seconds = 2e-6,
                    .barrier_seconds = 80 / card.hertz},
          .matrix_instructions = matrix_instructions(*this, half_flops_a_cycle * cycles),
          .matrix_unit = hopper ? MatrixUnit::warpgroup : MatrixUnit::warp,
          .async_copy = true,
          .bulk_copy = hopper,
          .cluster_blocks = hopper ? 8 : 1,
          .early_launch = hopper,
          .vector_atomics = hopper,
          .can_sleep = true,
          .converts_half = true,
          .converts_float8 = has_float8(*this)};
}

Target Architecture::target() const {
  switch (capability) {
    case 80: return target({108, 163 * kibibyte, 1.41e9, 2.0e12});
    case 90: return target({132, 227 * kibibyte, 1.98e9, 3.35e12});
    case 100: return target({148, 227 * kibibyte, 1.96e9, 8e12});
    default: return target({82, baseline_shared_bytes, 1.7e9, 0.94e12});
  }
}

}  // namespace tegula::cuda
