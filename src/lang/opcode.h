// The operations of the tile IR, and the one table of their effects.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "tegula/dtype.h"

namespace tegula::ir {

enum class Opcode : std::uint8_t {
  // Elementwise. Operands and result have one shape and, unless noted, one dtype. Special values behave as in NumPy.
  // Half precision is computed in float32 and rounded once. Integers wrap. Bools take the bit operations, `equal`,
  // `not_equal`, `select` and `cast`.
  negate,
  abs,
  bit_not,
  // From here to `is_nan`, floats only.
  floor,
  ceil,
  round,  // Ties to even.
  trunc,
  sqrt,
  rsqrt,
  exp,
  exp2,
  fast_exp2,  // Within 1e-6 for arguments up to 0, and exactly 0 at -inf; small results may flush.
  expm1,
  log,
  log2,
  log1p,
  sin,
  cos,
  tanh,
  erf,
  is_nan,  // Gives bool.
  add,
  subtract,
  multiply,
  divide,     // Integers truncate, and give 0 for a divisor of 0.
  remainder,  // Of the truncated division, so with the dividend's sign. Integers give 0 for a divisor of 0.
  power,      // Floats only.
  minimum,    // NaN wins.
  maximum,
  bit_and,
  bit_or,
  bit_xor,
  shift_left,   // A count outside [0, width) shifts every bit out.
  shift_right,  // Keeps the sign of a signed dtype.
  equal,        // The four comparisons give bool.
  not_equal,
  less,
  less_equal,
  fma,      // (a, b, c): a * b + c on floats, rounded once or twice.
  select,   // (bool condition, if true, if false)
  cast,     // To the result's dtype, as `to_bits` converts.
  bitcast,  // Between dtypes of one size, neither of them bool.

  // Sources of scalars.
  constant,         // attributes: {bits}
  parameter,        // attributes: {index in Kernel::scalars, a power of two that divides it}
  block_id,         // attributes: {axis}; of the index dtype
  grid_size,        // attributes: {axis}; of the index dtype
  assume_multiple,  // (integer scalar); attributes: {a number that divides it}

  // Shapes. The result's type gives the new one.
  iota,       // attributes: {axis}; each element's position along that axis, in an integer dtype
  broadcast,  // (a scalar, or a tile of the result's rank whose extents are 1 or the result's)
  reshape,    // (tile), in row-major order
  transpose,  // (tile); attributes: for each axis of the result, the operand's axis
  slice,      // (tile); attributes: the start on each axis
  concat,     // (tiles...); attributes: {axis}
  gather,     // (tile, int32 positions in the result's shape); attributes: {axis}. Positions are clamped.

  // (tiles of one shape...); attributes: {axis}, which keeps extent 1. The region takes two tuples of scalars, one
  // after the other, and yields their combination. It is associative and commutative, uses no value from outside, and
  // holds only constants and elementwise operations.
  reduce,
  // The same, but each element becomes the combination of those up to it. The region takes the earlier tuple first, and
  // need not be commutative.
  scan,
  // (uint32 or uint64 tile); attributes: {axis, how many low bits count}. The int32 positions of its stable order.
  argsort,
  // (table of 32 or 64 bits, int32 positions, values); attributes: {axis, `add`, `multiply`, `minimum` or `maximum`}.
  // The table with each value combined into the element at its position, if there is one. The positions and the values
  // have the table's shape, except along the axis.
  scatter,
  dequantize,  // See `Dequantization`.
  // (a [m, k], b [k, n], sum [m, n]): sum + a * b, in the operands' `accumulator_dtype`. They share a dtype, or are
  // the two integers or the two floats of 8 bits. attributes: none, or for float32 a {`Precision`} other than `full`.
  dot,

  load,   // See `Access`.
  store,  // See `Access`.
  // See `Access` and `Atomic`. Gives what each element held before, and 0 for one that is skipped.
  atomic,
  // (bool condition, up to two integers of its shape). Where it is false the host gets an `out_of_range` error whose
  // message is `text`, each "{}" replaced by one of the integers at a failing element. The block runs on.
  check,

  // (start, stop, step, initial values...). The region takes (counter, values...) and yields the next values; the
  // results are the last. The first three are integer scalars of one dtype. A step below 1 runs nothing.
  for_,
  // (bool scalar). Two regions without arguments yield the results.
  if_,
  // (initial values...). Both regions take the values. The first yields (bool scalar, values...): if it is true the
  // second runs on those and yields the next values, and otherwise they are the results.
  while_,

  // Made by `codegen` on the way to a GPU.
  stage,    // (tile): the same tile, in shared memory
  unstage,  // (tile in shared memory): the same tile, in registers
  fetch,    // A `load` into the ring of shared memory that `text` names, which may still be under way
  // A `fetch` by TMA that all the blocks of a cluster make alike. Each loads a part of the tile, for all of them.
  multicast,
  await,    // (fetched tile): the same tile, arrived. Without an operand, the next that the producer puts in the ring.
  release,  // (awaited tile): gives its slot back to the producer
  no_slot,  // Stands for an awaited tile of the ring that `text` names. Its release does nothing.
  // First in a kernel, if at all. One more warpgroup runs the region, while the block's threads run the rest.
  producer,
  // First in a kernel, if at all; attributes: {blocks}. So many run the region before the launch before has ended.
  prologue,
  prefetch,     // A `load` that only asks the cache for its elements. Nothing uses its result.
  accumulator,  // (tile): registers that start out with it, and that `start_dot` updates in place
  start_dot,    // A `dot` into an accumulator, or into a new one in place of zeros, which runs on. Gives that.
  await_dots,   // (accumulators...); attributes: {how many of the latest products may run on}. Gives their tiles.
  take_turn,    // Waits until the other of two warpgroups has passed the turn at the matrix unit.
  pass_turn,    // attributes: none, or {the only warpgroup that does}
};

/// The text of a `for_` that only takes one atomic through a view, so that its steps need no order among them.
inline constexpr std::string_view sweep_text = "sweep";

/// What an `atomic` operation does to each element.
struct Atomic {
  /// `min` and `max` let NaN win and put -0 below +0. `cas` compares bits.
  enum Kind : std::uint8_t { load, store, exchange, cas, add, min, max, bit_and, bit_or, bit_xor };
  /// It covers every access of the block, at the scope of the device.
  enum Order : std::uint8_t { relaxed, acquire, release, acq_rel, seq_cst };

  Kind kind = load;
  Order order = relaxed;
  // Wishes about the instructions of an `add`, which never change the result.
  std::uint8_t width = 1;  ///< This many neighbours should go together, even if only the run can tell that they may.
  bool bulk = false;       ///< TMA should do it.

  bool acquires() const { return kind != store && order != relaxed && order != release; }
  bool releases() const { return kind != load && order != relaxed && order != acquire; }
};

/// "add", "cas", "and": as in the language's `atomic_add`.
std::string_view to_string(Atomic::Kind kind);
std::string_view to_string(Atomic::Order order);

struct Effects {
  bool reads = false;
  bool writes = false;
  bool raises = false;
  bool synchronises = false;  ///< With other threads, or with work that is under way.

  /// May be shared, moved, repeated or dropped.
  bool pure() const { return !reads && removable(); }
  /// May be dropped if nothing uses its results.
  bool removable() const { return !writes && !raises && !synchronises; }
};

constexpr bool is_elementwise(Opcode code) { return code <= Opcode::bitcast; }
constexpr bool is_comparison(Opcode code) { return code >= Opcode::equal && code <= Opcode::less_equal; }
constexpr bool has_combiner(Opcode code) { return code == Opcode::reduce || code == Opcode::scan; }
constexpr bool is_fetch(Opcode code) { return code == Opcode::fetch || code == Opcode::multicast; }
/// Whether its operands and attributes are an `Access`.
constexpr bool is_access(Opcode code) {
  return (code >= Opcode::load && code <= Opcode::atomic) || is_fetch(code) || code == Opcode::prefetch;
}

std::string_view to_string(Opcode code);
Effects effects(Opcode code);

/// The bits of an elementwise operation on constants, where every back end is sure to compute the same. `from` is the
/// dtype of the last operand.
std::optional<std::uint64_t> fold(Opcode code, Dtype from, Dtype to, std::span<const std::uint64_t> operands);

}  // namespace tegula::ir
