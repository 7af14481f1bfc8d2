#pragma once

#include <cstdint>

namespace tegula {

/// Who multiplies matrices of halves in hardware.
enum class MatrixUnit : std::uint8_t {
  none,
  warp,       ///< 32 threads, from registers (`mma.sync`).
  warpgroup,  ///< 128 threads, from shared memory (`wgmma`), and the warps too.
};

/// What a device can do. Kernels choose their tile sizes from it, and the compiler its instructions.
struct Target {
  /// Multiprocessors, or threads of the host: fewer blocks than this leave the device partly idle.
  int compute_units = 1;
  /// The most threads that share one block. With 1, a block is a single stream of vector instructions.
  int max_threads = 1;
  /// How many neighbouring threads are sure to be able to exchange registers.
  int lanes = 1;
  /// On-chip memory for the tiles of one block: shared memory, or a core's cache.
  std::int64_t local_bytes = 0;
  MatrixUnit matrix_unit = MatrixUnit::none;
  /// Threads can start copies to shared memory and go on (`cp.async`).
  bool async_copy = false;
  /// An engine copies whole rectangles to and from shared memory (TMA).
  bool bulk_copy = false;
  /// Memory is arrays of whole words or vectors, each of one type, rather than bytes.
  bool typed_memory = false;
  /// A GPU in software, where barriers are dear and long kernels compile slowly.
  bool emulated = false;
  bool has_int64 = true;  ///< Otherwise 64-bit integers are emulated.
  bool has_float64 = true;

  /// The most bindings that one kernel's arguments may take.
  int max_bindings = 64;
  /// An argument that spans more than this takes several bindings.
  std::int64_t max_binding_bytes = INT64_MAX;
  std::int64_t max_buffer_bytes = INT64_MAX;
  /// One allocation may not serve as both a read-only and a writable argument of a launch.
  bool exclusive_writes = false;

  friend bool operator==(const Target&, const Target&) = default;
};

}  // namespace tegula
