// The matrix instructions. Each subgroup of a warpgroup makes its own rows.
#include <bit>
#include <cstring>
#include <numeric>

#include "core/bits.h"
#include "core/text.h"
#include "interpreter/machine.h"

namespace tegula::interpreter {
namespace {

constexpr int run_elements = 8;  // Of 16 bits, side by side in shared memory.
using Run = std::array<std::uint16_t, run_elements>;

/// Element `index` of a word, as a matrix unit sees it.
float operand_value(Bits word, int index, Dtype dtype) {
  const int width = 8 * itemsize(dtype);
  const Bits bits = word >> (index * width % 32) & ((Bits{1} << width) - 1);
  if (is_half(dtype)) return widen(bits, dtype);
  return from_bits(dtype == float32 ? bits & 0xffffe000 : bits, dtype).to<float>();
}

/// As the accumulator keeps it.
Bits accumulated(double sum, const MatrixInstruction& mma) {
  if (mma.accumulator == int32) return static_cast<std::uint32_t>(static_cast<std::int64_t>(sum));
  return std::bit_cast<std::uint32_t>(static_cast<float>(sum)) & (mma.most_terms > 0 ? 0xfffffc00 : ~0U);
}

}  // namespace

void Machine::load_matrices(std::span<Thread> lanes, const Instruction& it) {
  for (std::size_t matrix = 0; matrix < it.results.size(); ++matrix) {
    std::array<Run, run_elements> rows{};
    for (std::size_t row = 0; row < rows.size(); ++row) {
      Thread& lane = lanes[matrix * rows.size() + row];
      std::memcpy(rows[row].data(),
                  shared_.access(integer(lane, it, 0) - shared_start, sizeof(Run), Use::read,
                                 lane.knowledge.of(Agent::thread), lane.knowledge),
                  sizeof(Run));
    }
    const auto element = [&](std::size_t i) -> Bits {
      return it.immediate == 1 ? rows[i % run_elements][i / run_elements] : rows[i / run_elements][i % run_elements];
    };
    for (std::size_t i = 0; i < lanes.size(); ++i)
      lanes[i].result(it, matrix) = element(2 * i) | element(2 * i + 1) << 16;
  }
}

void Machine::load_fragment(std::span<Thread> lanes, const Instruction& it) {
  const MatrixInstruction& mma = *it.matrix.instruction;
  const FragmentLayout& layout = it.space == 0 ? mma.a : mma.b;
  const int size = itemsize(it.space == 0 ? mma.left : mma.right);
  const int contiguous = (it.space == 0 ? it.matrix.a_transposed : !it.matrix.b_transposed) ? 0 : 1;
  const std::array extents = it.space == 0 ? std::array{mma.m, mma.k} : std::array{mma.k, mma.n};
  const std::int64_t start = integer(lanes[0], it, 0) + it.immediate;
  if (const int alignment = std::min(extents[contiguous] * size, 16);
      start % alignment != 0 || it.bytes % alignment != 0) {
    fail(ErrorCode::internal, "a fragment at ", start, " with a pitch of ", it.bytes, " is misaligned");
  }
  for (Thread& lane : lanes) {
    if (lane.argument(it, 0) != lanes[0].argument(it, 0))
      fail(ErrorCode::internal, "lanes differ on a fragment's address");
    for (int i = 0; i < layout.element_count(); ++i) {
      const std::array position = layout.position(lane.index, i);
      const std::int64_t address =
          start + std::int64_t{position[1 - contiguous]} * it.bytes + std::int64_t{position[contiguous]} * size;
      Bits bits = 0;
      std::memcpy(&bits, shared_.access(address, size, Use::read, lane.knowledge.of(Agent::thread), lane.knowledge),
                  size);
      Bits& word = lane.result(it, i * size / 4);
      word = i * size % 4 == 0 ? bits : word | bits << i * size % 4 * 8;
    }
  }
}

void Machine::read_operand(Thread& thread, const MatrixInstruction& mma, Dtype dtype, Bits descriptor, bool transposed,
                           int first, int count, std::span<float> operand) {
  const auto field = [&](int bit) { return static_cast<std::int64_t>(descriptor >> bit & 0x3fff) * 16; };
  const std::int64_t start = field(0), to_next_panel = field(16), to_next_eight_rows = field(32);
  const int row_bytes = 256 >> (descriptor >> 62);
  if (transposed && mma.needs_k_contiguous) fail(ErrorCode::internal, "a transposed operand of ", dtype);
  const int element_bytes = itemsize(dtype), length = 16 / element_bytes;
  const auto read_run = [&](int outer, int k) {
    const int row = transposed ? k : outer;
    const int column_bytes = (transposed ? outer : k) * element_bytes;
    const std::int64_t address = start + row / 8 * to_next_eight_rows + row % 8 * row_bytes +
                                 column_bytes / row_bytes * to_next_panel + column_bytes % row_bytes;
    std::array<std::uint32_t, 4> run{};
    std::memcpy(run.data(),
                shared_.access(swizzle(address, row_bytes) - shared_start, sizeof(Run), Use::read,
                               thread.open_group(Agent::products), thread.knowledge),
                sizeof(Run));
    for (int i = 0; i < length; ++i)
      operand[outer * mma.k + k + i * (transposed ? mma.k : 1)] = operand_value(run[i * element_bytes / 4], i, dtype);
  };
  for (int outer = first; outer < first + count; outer += transposed ? length : 1) {
    for (int k = 0; k < mma.k; k += transposed ? 1 : length) read_run(outer, k);
  }
}

void Machine::multiply(std::span<Thread> lanes, const Instruction& it) {
  const codegen::MatrixProduct& product = it.matrix;
  const MatrixInstruction& mma = *product.instruction;
  const bool asynchronous = it.kind == Kind::mma_async;
  if (!asynchronous && mma.threads() != lanes_) fail(ErrorCode::internal, "an mma of ", mma.threads(), " lanes");

  // Both have k last.
  std::vector<float> a(mma.m * mma.k), b(mma.n * mma.k);
  std::size_t next = mma.c.element_count();
  const auto unpack = [&](const FragmentLayout& layout, Dtype dtype, int k_axis, std::vector<float>& operand) {
    for (Thread& lane : lanes) {
      for (int i = 0; i < layout.element_count(); ++i) {
        const std::array position = layout.position(lane.index, i);
        operand[position[1 - k_axis] * mma.k + position[k_axis]] =
            operand_value(lane.argument(it, next + i * itemsize(dtype) / 4), i, dtype);
      }
    }
    next += layout.element_count() * itemsize(dtype) / 4;
  };
  if (product.a_is_shared) {
    read_operand(lanes[0], mma, mma.left, lanes[0].argument(it, next++), product.a_transposed,
                 mma.c.position(lanes[0].index, 0)[0], mma.m * lanes_ / mma.threads(), a);
  } else {
    unpack(mma.a, mma.left, 1, a);
  }
  if (asynchronous) {
    read_operand(lanes[0], mma, mma.right, lanes[0].argument(it, next), product.b_transposed, 0, mma.n, b);
  } else {
    unpack(mma.b, mma.right, 0, b);
  }

  for (int i = 0; i < mma.c.element_count(); ++i) {
    for (Thread& lane : lanes) {
      const auto [row, column] = mma.c.position(lane.index, i);
      Bits& bits = lane.argument(it, i);
      const double before = product.accumulates ? from_bits(bits, mma.accumulator).to<double>() : 0;
      const auto left = a.begin() + row * mma.k;
      const double after = std::inner_product(left, left + mma.k, b.begin() + column * mma.k, before);
      bits = accumulated(after, mma);
    }
    if (asynchronous)
      subgroups_[lanes[0].index / lanes_].accumulators[it.arguments[i]] = lanes[0].open_group(Agent::products).time;
  }
}

void Machine::require_settled(const Thread& thread, codegen::Reg variable) const {
  const int subgroup = thread.index / lanes_;
  const auto found = subgroups_[subgroup].accumulators.find(variable);
  if (found != subgroups_[subgroup].accumulators.end() &&
      !thread.knowledge.covers({Agent::products, rank_ * program_.threads / lanes_ + subgroup, found->second})) {
    fail(ErrorCode::internal, "thread ", thread.index, " uses an accumulator while its product is under way");
  }
}

}  // namespace tegula::interpreter
