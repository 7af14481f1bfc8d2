// The program of one thread of a GPU block: scalar registers, explicit memory, explicit barriers.
#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <string>
#include <vector>

#include "lang/ir.h"
#include "tegula/target.h"

namespace tegula::codegen {

/// NVIDIA's, for the instructions that no one else has.
inline constexpr int warp_threads = 32;
inline constexpr int warpgroup_threads = 4 * warp_threads;

/// Holds a bool, int32, uint32, int64, uint64, float32 or float64. Narrower dtypes are widened to these.
struct Reg {
  int id = -1;

  friend auto operator<=>(const Reg&, const Reg&) = default;
};

/// Each result is declared by its instruction and seen by the rest of its block. Only a `variable` changes.
enum class Kind : std::uint8_t {
  constant,   // immediate: the bits
  compute,    // `opcode` on the arguments, as in the tile IR
  parameter,  // immediate: index in Program::scalars. Gives its raw bits: uint32, or uint64 for a dtype of 8 bytes.

  // These four give int32.
  thread_index,
  block_index,      // Blocks are numbered along x, then y, then z.
  launched_blocks,  // Only in a persistent program.
  grid_size,        // immediate: the axis

  pack,    // (float32 low, float32 high): each rounded to `format`, a half dtype, in one uint32
  unpack,  // (uint32): the half of `format` in its low (immediate 0) or high (1) bits, as float32. If `opcode` is
           // `bitcast`, a subnormal is never flushed.

  // `Target::converts_float8`, for the `format` of FP8.
  narrow_to_float8,  // (float32): the nearest code of a finite number, or 0x7f for NaN, as uint32
  widen_float8,      // (uint32): the two codes in its low (immediate 0) or high (1) half, as two float16 in a uint32

  join,   // (uint32 low, uint32 high): the result's 64 bits
  split,  // (64-bit value): its low (immediate 0) or high (1) uint32
  fence,  // (float): the same, computed as written and rounded. Only in a `Function`.

  variable,  // (initial value), which may be left out before an `mma_async` that only writes it
  read,      // (variable): its value now
  assign,    // (variable, value)

  // Memory moves `bytes` (1, 2, 4, 8 or 16; aligned to that) as uint32 words, the lowest address first. A word of one
  // or two bytes is zero-extended by a load, and cut by a store, which leaves its neighbours alone.
  //
  // (offset, bool guard, words...): in buffer `space`, `offset + immediate` elements of dtype `format` from its origin.
  // The offset is int32 or int64. If the guard is false, memory is not touched and a load gives zeros.
  load_global,
  store_global,
  // The same arguments, for `atomic` on one element of typed memory, where the words are the value and any expected
  // value. Gives the previous word. In half precision only `load` and `cas`; `min` and `max` are unsigned.
  atomic,
  // (int32 address, words...): `address + immediate` bytes into the `SharedSpace` that `space` gives. Typed memory is
  // given whole words, and its `vectors` are written 16 bytes at a time.
  load_shared,
  store_shared,
  // (int32 address, value, any expected value): an `atomic` `add` or `cas` there, which gives what was there. Typed
  // memory takes uint32 in its `words`; elsewhere also uint64, and floats are added.
  atomic_shared,

  shuffle,  // (uint32, int32 or float32): that of thread `thread_index ^ immediate`; immediate < Target::lanes
  uniform,  // (bool or integer that all threads agree on): the same, in a way that WGSL's analysis can see
  barrier,  // Orders the block's shared memory; with immediate 1, its global memory too.
  // (four uint32: two int64 values, low words first). Reports check number `immediate` of Program::checks, unless
  // some check has been reported already.
  raise,

  if_,           // (bool): blocks {then} or {then, else}
  loop,          // blocks {body}, repeated until it is left
  break_unless,  // (bool): directly in a loop's body

  // The rest are for memory that has addresses, and need the capability that they name.
  //
  // Once, before any access to memory: waits for the launch before if the program starts early, and draws the ticket
  // if it is ticketed.
  await_turn,
  buffer_address,      // immediate: the buffer. Gives a global address, which is a uint64.
  tensor_map_address,  // immediate: index in Program::tensor_maps
  shared_address,      // Of the start of shared memory: an int32, and a positive multiple of 1024.
  // (global address, any expected word, words...): `atomic` in `order`, on `bytes` of `format`. Its results, if any,
  // are the previous words. Only `add` takes several elements, or floats as numbers. Words of 8 bytes are uint64.
  atomic_at,
  prefetch,  // (global address): into the L2 cache
  sleep,     // (uint32 nanoseconds)

  // Warp specialisation.
  first_lane,         // (int32): that of the subgroup's first thread, as uint32
  subgroup_barrier,   // Orders the subgroup's shared memory.
  barrier_of_all,     // A `barrier` that the producer joins too.
  named_barrier,      // (int32 name, from 2 to 15): waits until `immediate` threads have come to it
  named_arrive,       // The same, without waiting.
  release_registers,  // The warpgroup keeps `immediate` registers a thread,
  claim_registers,    // or waits until it has so many.

  // An mbarrier is 8 bytes at a shared address. Its phase ends once all its arrivals and expected bytes have come.
  mbarrier_init,    // (mbarrier); immediate: the arrivals in each phase
  mbarrier_arrive,  // (mbarrier, or 0 for none)
  mbarrier_expect,  // (mbarrier): arrives, and expects `immediate` more bytes
  mbarrier_wait,    // (mbarrier, uint32 parity): until a phase of that parity is the last to have ended

  // Asynchronous work is committed in groups. A wait leaves the latest `immediate` groups of its kind under way.
  //
  // `Target::async_copy`.
  copy_async,  // (shared address, global address, int32 bytes to read): writes `bytes`, ending in zeros
  copy_commit,
  copy_wait,
  copy_wait_all,  // Committed or not.
  copy_arrive,    // (mbarrier): arrives once this thread's copies so far are done
  // `Target::bulk_copy`, which is TMA.
  bulk_load,   // (shared address, mbarrier, tensor map's address, int32 coordinates...): a box, whose bytes then come
  bulk_store,  // (shared address, tensor map's address, int32 coordinates...)
  bulk_add,    // (global address, shared address, int32 bytes): adds elements of `format` atomically
  bulk_commit,
  bulk_wait,    // Only until shared memory has been read.
  async_fence,  // Between what threads write to shared memory, and what TMA or `mma_async` reads there.

  // `Target::cluster_blocks`. The blocks of a cluster have the same shared addresses, and are ranked by their index.
  cluster_barrier,  // A `barrier_of_all` for the whole cluster, after which its blocks may use each other's mbarriers.
  cluster_arrive,   // (mbarrier, or 0 for none; int32 rank): `mbarrier_arrive` in that block
  bulk_multicast,   // A `bulk_load` into each block, whose own mbarrier counts the bytes; immediate: how many blocks

  // `Target::matrix_instructions`. Operands are packed in words, and the accumulator is a variable for each element.
  //
  // (shared address of 8 elements of 16 bits): each 8 lanes name the rows of a matrix, transposed if `immediate` is 1.
  // Gives a word of each of the four, in which lane `i` has elements `2 i` and `2 i + 1`.
  load_matrices,
  // (int32 address that the subgroup agrees on): the words of the fragment of `matrix`'s `a` (`space` 0) or `b` (1)
  // that starts `address + immediate` bytes into shared memory, with its rows `bytes` apart.
  load_fragment,
  mma,        // (c..., a..., b...): `matrix`, by a subgroup
  mma_async,  // (c..., a... or its uint64 descriptor, b's descriptor): `matrix`, by a warpgroup
  mma_fence,  // Before an `mma_async` whose registers were written.
  mma_commit,
  mma_wait,
  pin,  // (variables...): keeps the device's compiler from moving their uses across this point
};

/// Typed memory has an array for each. Elsewhere everything is in `vectors`, which then takes accesses of any size.
enum SharedSpace : std::uint8_t { vectors, words };

struct MatrixProduct {
  const MatrixInstruction* instruction = nullptr;
  // Only for `mma_async`.
  bool accumulates = true;  ///< Otherwise the accumulator is only written.
  bool a_is_shared = false;
  // Also for `load_fragment`.
  bool a_transposed = false, b_transposed = false;  ///< In shared memory, neighbours along k lie a row apart.
};

struct Instruction {
  Kind kind = Kind::constant;
  std::vector<Reg> arguments;
  std::vector<Reg> results;
  std::int64_t immediate = 0;
  ir::Opcode opcode = ir::Opcode::add;
  Dtype format = float32;
  int bytes = 0;
  int space = 0;
  std::vector<std::vector<Instruction>> blocks;
  ir::Atomic::Kind atomic = ir::Atomic::load;
  ir::Atomic::Order order = ir::Atomic::relaxed;
  /// Of a `store_global` or a `load_shared`: another thread may write the same elements meanwhile, and one must win.
  bool contended = false;
  MatrixProduct matrix;
};

using Block = std::vector<Instruction>;

/// Visits the instructions of `block` and of the blocks within.
template <class Visit>
void walk(const Block& block, const Visit& visit) {
  for (const Instruction& instruction : block) {
    visit(instruction);
    for (const Block& inner : instruction.blocks) walk(inner, visit);
  }
}

/// An integer that the host knows at launch: the scalar numbered `parameter`, or else `constant`.
struct LaunchValue {
  int parameter = -1;
  std::int64_t constant = 0;
};

/// Describes a buffer to TMA. The first axis has stride 1. Elements outside read as zero.
struct TensorMap {
  struct Axis {
    LaunchValue size;    ///< May be 0, when every coordinate used is negative.
    LaunchValue stride;  ///< In elements: a multiple of 16 bytes, and not negative.
    int box = 1;
  };

  int buffer = 0;
  Dtype dtype = bfloat16;
  std::vector<Axis> axes;
  int swizzle_bytes = 128;  ///< 32, 64 or 128: a row of the box.
};

struct Program {
  int threads = 0;
  /// The first `consumers` threads share the tiles, and meet at barriers. Any others are the producer.
  int consumers = 0;
  /// The launch has at most as many blocks as are resident at once, and the program loops over the grid.
  bool persistent = false;
  /// Blocks are numbered in the order that they start, so one may wait for any earlier. Takes a word of shared memory
  /// at `await_turn`.
  bool ticketed = false;
  /// So many neighbouring blocks run together. The launch has a multiple of that along x, even if the grid has not.
  int cluster = 1;
  /// Its blocks may be placed while the launch before it still runs, and wait for that themselves.
  bool starts_early = false;
  std::array<std::int64_t, 2> shared_bytes{};  ///< By `SharedSpace`.
  std::vector<ir::BufferParameter> buffers;
  std::vector<Dtype> scalars;
  std::vector<TensorMap> tensor_maps;
  std::vector<std::string> checks;  ///< The message of each.
  std::vector<Dtype> dtypes;        ///< By register id.
  Block body;

  Dtype dtype(Reg reg) const { return dtypes[reg.id]; }
};

}  // namespace tegula::codegen
