// A description of hardware. Kernels choose their tiles from it, and the compiler its instructions.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "tegula/dtype.h"

namespace tegula {

/// What runs one block of a kernel.
enum class Execution : std::uint8_t {
  vectors,  ///< One stream of vector instructions, as on a CPU.
  threads,  ///< Threads in subgroups, as on a GPU.
};

/// Which threads run a matrix instruction together.
enum class MatrixUnit : std::uint8_t {
  none,
  warp,       ///< A subgroup, from registers.
  warpgroup,  ///< Four subgroups, from shared memory.
};

/// Which thread holds each element of an instruction's matrix, and in which place among its own.
struct FragmentLayout {
  struct Bit {
    int axis;  ///< 0 for rows, 1 for columns.
    int bit;

    friend bool operator==(const Bit&, const Bit&) = default;
  };
  static constexpr Bit row(int bit) { return {0, bit}; }
  static constexpr Bit column(int bit) { return {1, bit}; }
  /// Threads that differ only in such a bit hold the same elements.
  static constexpr Bit copy() { return {-1, 0}; }

  /// For each bit of the thread's index, and of the element's place, the bit of the position that it supplies.
  std::vector<Bit> threads, elements;

  int element_count() const { return 1 << elements.size(); }
  /// The row and the column.
  std::array<int, 2> position(int thread, int element) const;

  friend bool operator==(const FragmentLayout&, const FragmentLayout&) = default;
};

/// `c [m, n] += a [m, k] * b [k, n]`.
struct MatrixInstruction {
  MatrixUnit scope = MatrixUnit::warp;
  int m = 0, n = 0, k = 0;
  Dtype left = float16, right = float16, accumulator = float32;
  Precision precision = Precision::full;
  FragmentLayout a, b, c;  ///< A warpgroup reads `b` from shared memory, so has no layout for it.
  /// Whether one instruction loads a subgroup's fragments from rows of 16 bytes in shared memory.
  bool has_matrix_loads = false;
  /// Whether those loads, or a warpgroup, need the neighbours along k side by side.
  bool needs_k_contiguous = false;
  /// If not 0, the accumulator has fewer bits than its dtype, and is good for only so many terms.
  int most_terms = 0;
  double flops = 0;  ///< Operations a second, of the whole device. A multiply-add is two.

  int threads() const { return 1 << c.threads.size(); }

  friend bool operator==(const MatrixInstruction&, const MatrixInstruction&) = default;
};

/// Of the whole device. Where a driver does not tell, they are those of a usual device of its kind.
struct Rates {
  double bandwidth = 1e11;        ///< Bytes a second, from memory,
  double cache_bandwidth = 2e11;  ///< and from the cache that all compute units share.
  double flops = 1e12;            ///< In float32, without the matrix units.
  double launch_seconds = 5e-6;
  double barrier_seconds = 3e-8;

  friend bool operator==(const Rates&, const Rates&) = default;
};

struct Target {
  Execution execution = Execution::vectors;
  /// Multiprocessors, or threads of the host: fewer blocks than this leave the device partly idle.
  int compute_units = 1;
  /// The most threads that share one block, and how many usually do best.
  int max_threads = 1, block_threads = 1;
  /// How many threads a compute unit has under way at once.
  int resident_threads = 1;
  /// How many neighbouring threads are sure to be able to exchange registers.
  int lanes = 1;
  /// A thread with more multiply-adds than this in a row is slow to compile.
  int max_unroll = 1024;
  /// On-chip memory for the tiles of one block: shared memory, or a core's cache.
  std::int64_t local_bytes = 0;
  Rates rates;

  std::vector<MatrixInstruction> matrix_instructions;
  /// The widest scope among them.
  MatrixUnit matrix_unit = MatrixUnit::none;

  /// Threads can start copies to shared memory and go on (`cp.async`).
  bool async_copy = false;
  /// Whole rectangles can be copied to and from shared memory (TMA).
  bool bulk_copy = false;
  /// Up to so many blocks can run as a cluster, in which one such copy fills the shared memory of all.
  int cluster_blocks = 1;
  /// A launch's blocks can be placed while the launch before still runs.
  bool early_launch = false;
  /// Global memory has byte addresses. Otherwise it is arrays of words or vectors, whose indices are clamped.
  bool has_addresses = true;
  /// Shared memory is arrays, each of one type, rather than bytes.
  bool typed_shared_memory = false;
  /// A barrier may stand only where the driver's compiler can prove that all threads come.
  bool proves_uniformity = false;
  /// Atomics keep their memory orders between blocks.
  bool ordered_atomics = true;
  bool float_atomics = true;  ///< Floats are added without a loop of swaps.
  bool int64_atomics = true;
  bool vector_atomics = false;  ///< Up to 16 bytes of floats are added at once, bfloat16 too.
  bool can_sleep = false;
  /// One instruction rounds float32 to half precision, or to FP8.
  bool converts_half = false, converts_float8 = false;
  bool has_int64 = true;  ///< Otherwise 64-bit integers are emulated.
  bool has_float64 = true;
  /// A GPU in software. This is for choosing a device; the compiler goes by the other fields.
  bool emulated = false;

  /// The most bindings that one kernel's arguments may take.
  int max_bindings = 64;
  /// An argument that spans more than this takes several bindings.
  std::int64_t max_binding_bytes = INT64_MAX;
  std::int64_t max_buffer_bytes = INT64_MAX;
  /// One allocation may not serve as both a read-only and a writable argument of a launch.
  bool exclusive_writes = false;

  bool has_threads() const { return execution == Execution::threads; }
  /// Whether other subgroups run while one waits for memory.
  bool hides_latency() const { return has_threads() && resident_threads > block_threads; }
  /// How many elements a tile needs in order to outweigh what its block costs.
  std::int64_t tile_elements() const { return has_threads() ? std::int64_t{8} * block_threads : 8192; }
  /// The first instruction of the widest scope that multiplies these, or null.
  const MatrixInstruction* matrix_instruction(Dtype left, Dtype right, Precision precision = Precision::full) const;

  friend bool operator==(const Target&, const Target&) = default;
};

}  // namespace tegula
