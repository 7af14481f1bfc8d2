// The tile language. A kernel is ordinary C++ that runs once, to record the program of one block of a grid.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <source_location>
#include <string_view>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "tegula/dtype.h"
#include "tegula/scalar.h"
#include "tegula/shape.h"
#include "tegula/target.h"

namespace tegula::lang {

/// The caller's file and line, for error messages.
using Where = std::source_location;

/// A variable of the kernel: a scalar, or an array of static shape. Copying makes a new variable, and assignments are
/// recorded, so a tile carries its value around a `range`, an `if_` or a `while_`. Within those it keeps its type.
///
/// Operands broadcast as in NumPy and meet in their `result_type`. A plain number takes the dtype of the tile that it
/// meets; alone it is a bool, the kernel's index dtype, or float32 (float64 if one of the kernel's arrays is).
class Tile {
 public:
  Tile(Scalar value);
  template <class Number>
    requires std::is_arithmetic_v<Number>
  Tile(Number value) : Tile(Scalar(value)) {}
  Tile(const Tile& other);
  Tile& operator=(const Tile& other);
  /// The number takes this variable's dtype and shape.
  Tile& operator=(Scalar value);
  template <class Number>
    requires std::is_arithmetic_v<Number>
  Tile& operator=(Number value) {
    *this = Scalar(value);
    return *this;
  }
  ~Tile();

  Dtype dtype() const;
  Shape shape() const;
  std::int64_t shape(int axis) const;
  int ndim() const;

 private:
  friend class Recorder;
  Tile(std::uint64_t recording, int variable) : recording_(recording), variable_(variable) {}

  std::uint64_t recording_ = 0;
  int variable_ = -1;
};

/// A strided array in device memory, with sizes known at run time. Negative axes count from the end, here and below.
class View {
 public:
  Dtype dtype() const;
  int ndim() const;
  Tile shape(int axis) const;

  /// The view at one position of the first axis.
  View operator[](const Tile& index) const;
  /// `extent` positions along `axis`, `step` apart (at least 1), from `start` (at least 0); cut to what the view holds.
  View narrow(int axis, const Tile& start, const Tile& extent, const Tile& step = 1,
              Where where = Where::current()) const;
  /// The same bytes as another dtype. If its size differs, the last axis must have stride 1, and is scaled.
  View reinterpret(Dtype dtype, Where where = Where::current()) const;

 private:
  friend class Recorder;
  struct State;
  explicit View(std::shared_ptr<const State> state) : state_(std::move(state)) {}

  std::shared_ptr<const State> state_;
};

// The block and its device.

/// Block ids and sizes have the kernel's index dtype: int32, or int64 where an argument needs it.
Tile block_id(int axis);
Tile grid_size(int axis);
const Target& target();

/// Wishes about the schedule, which a back end may ignore. 0 leaves the choice to the compiler.
struct Hints {
  int threads = 0;          ///< Threads that share a block's tiles: a power of two.
  int stages = 0;           ///< How many steps of a loop hold their operands of `dot` on chip at once.
  bool persistent = false;  ///< Let resident blocks take the grid's in turn, loading for one while they store another.
  bool prefetch = false;    ///< A block's first loads will miss the cache, so start them while the launch before ends.
  int cluster = 0;          ///< So many neighbours along axis 0 of the grid load their common operands of `dot` once.
};
void hint(const Hints& hints);

// Memory. `origin` has an entry for each axis of the view, and the tile spans the last axes. A scalar entry is where
// the tile starts, and may be negative. An integer tile gives each element's position instead: it broadcasts against
// the tile, except that one of rank 1 runs along its own axis, if the tile spans that.

struct LoadOptions {
  std::optional<Tile> mask;
  std::optional<Tile> fill;  ///< For elements outside the view or the mask; 0 by default.
};
Tile load(const View& view, const std::vector<Tile>& origin, const Shape& shape = {}, const LoadOptions& options = {},
          Where where = Where::current());

struct StoreOptions {
  std::optional<Tile> mask;
};
/// Converts `value` to the view's dtype. Elements outside the view or the mask are skipped.
void store(const View& view, const std::vector<Tile>& origin, const Tile& value, const StoreOptions& options = {},
           Where where = Where::current());

// Atomics, on integers of 32 and 64 bits and on floats. A block that reaches one performs it once for each element, and
// each element is atomic by itself. Those outside the view or the mask are skipped, and their previous value is 0.
//
// The extents of `dst` and `value` are aligned from the right. Where `dst` has extent 1, every value along that axis
// lands on it; where `value` has, it is broadcast. Two whole views must have equal shapes. The previous values are
// one tile, so a view whose previous values are asked for must be as small as a tile.

/// As in C++, among the blocks of one launch. An order covers all the block's loads and stores.
enum class MemoryOrder : std::uint8_t { relaxed, consume, acquire, release, acq_rel, seq_cst };

/// The elements that an atomic works on.
struct Elements {
  /// The whole view.
  Elements(View view) : view(std::move(view)) {}
  /// Those that `store` would write the value to. For a scalar value, one element, or those that index tiles pick.
  Elements(View view, std::vector<Tile> origin) : view(std::move(view)), origin(std::move(origin)) {}
  /// Those that `load` would read.
  Elements(View view, std::vector<Tile> origin, Shape shape)
      : view(std::move(view)), origin(std::move(origin)), shape(std::move(shape)) {}

  View view;
  std::optional<std::vector<Tile>> origin;
  std::optional<Shape> shape;
};

/// It is converted to the dtype of the elements that it meets.
using TileOrView = std::variant<Tile, View>;

struct AtomicOptions {
  std::optional<Tile> mask;
  /// By default `relaxed`, but `seq_cst` for `atomic_load` and `atomic_store`.
  std::optional<MemoryOrder> memory_order;
  bool return_prev = false;  ///< Makes a function whose result is optional give the previous values.
  bool use_tma = false;      ///< For `atomic_add`: add by TMA, where it can.
};

/// Half precision rounds at each addition.
std::optional<Tile> atomic_add(const Elements& dst, const TileOrView& value, const AtomicOptions& options = {},
                               Where where = Where::current());
/// Adds adjacent pairs or fours along the last axis, as one instruction where the device has it and they are aligned.
/// A single element of a view stands for the pair or four that starts there, and a scalar goes to each of them.
std::optional<Tile> atomic_addx2(const Elements& dst, const TileOrView& value, const AtomicOptions& options = {},
                                 Where where = Where::current());
std::optional<Tile> atomic_addx4(const Elements& dst, const TileOrView& value, const AtomicOptions& options = {},
                                 Where where = Where::current());
/// NaN wins, and -0 is below +0.
std::optional<Tile> atomic_max(const Elements& dst, const TileOrView& value, const AtomicOptions& options = {},
                               Where where = Where::current());
std::optional<Tile> atomic_min(const Elements& dst, const TileOrView& value, const AtomicOptions& options = {},
                               Where where = Where::current());

Tile atomic_load(const Elements& src, const AtomicOptions& options = {}, Where where = Where::current());
void atomic_store(const Elements& dst, const TileOrView& src, const AtomicOptions& options = {},
                  Where where = Where::current());

/// Writes `value` where the element has the bits of `expected`. This and the next four give the previous values.
Tile atomic_cas(const Elements& dst, const Tile& expected, const Tile& value, const AtomicOptions& options = {},
                Where where = Where::current());
Tile atomic_exchange(const Elements& dst, const TileOrView& value, const AtomicOptions& options = {},
                     Where where = Where::current());
Tile atomic_and(const Elements& dst, const TileOrView& value, const AtomicOptions& options = {},
                Where where = Where::current());
Tile atomic_or(const Elements& dst, const TileOrView& value, const AtomicOptions& options = {},
               Where where = Where::current());
Tile atomic_xor(const Elements& dst, const TileOrView& value, const AtomicOptions& options = {},
                Where where = Where::current());

// Making and shaping tiles.

Tile full(const Shape& shape, const Tile& value, Dtype dtype, Where where = Where::current());
Tile zeros(const Shape& shape, Dtype dtype, Where where = Where::current());
/// Each element's position along `axis`, as int32.
Tile iota(const Shape& shape, int axis = 0, Where where = Where::current());
Tile broadcast_to(const Tile& x, const Shape& shape, Where where = Where::current());
Tile reshape(const Tile& x, const Shape& shape, Where where = Where::current());
Tile expand_dims(const Tile& x, int axis, Where where = Where::current());
/// Permutes the axes; by default, reverses them.
Tile transpose(const Tile& x, const std::vector<int>& axes = {}, Where where = Where::current());
Tile slice(const Tile& x, const Shape& start, const Shape& shape, Where where = Where::current());
Tile concat(const std::vector<Tile>& tiles, int axis = 0, Where where = Where::current());
/// As NumPy's `take_along_axis`, with positions clamped to the axis.
Tile gather(const Tile& x, const Tile& positions, int axis = 0, Where where = Where::current());

/// The reverse of `gather`: `x`, in the dtype of its `sum`, with each of `values` added at its position along `axis`.
/// Positions outside the axis are skipped. Where a block has several threads, values meet in any order.
Tile scatter_add(const Tile& x, const Tile& positions, const Tile& values, int axis = 0,
                 Where where = Where::current());
Tile scatter_mul(const Tile& x, const Tile& positions, const Tile& values, int axis = 0,
                 Where where = Where::current());
Tile scatter_max(const Tile& x, const Tile& positions, const Tile& values, int axis = 0,
                 Where where = Where::current());
Tile scatter_min(const Tile& x, const Tile& positions, const Tile& values, int axis = 0,
                 Where where = Where::current());

/// Equal keys keep their order, the two zeros are equal, and NaN is greater than any number.
struct SortOptions {
  int axis = -1;
  bool descending = false;
  std::optional<int> bits;  ///< Only this many of an integer key's lowest bits count, which is faster.
};
/// The int32 positions that sort `keys`.
Tile argsort(const Tile& keys, const SortOptions& options = {}, Where where = Where::current());
/// Sorts the first tile, and moves the elements of the others along with it.
std::vector<Tile> sort(const std::vector<Tile>& tiles, const SortOptions& options = {}, Where where = Where::current());

// Elementwise maths. On integers `/` and `%` truncate, as in C++, and give 0 for a divisor of 0.

Tile astype(const Tile& x, Dtype dtype);
Tile bitcast(const Tile& x, Dtype dtype);
Tile where(const Tile& condition, const Tile& x, const Tile& y);

Tile operator-(const Tile& x);
Tile operator~(const Tile& x);
Tile operator!(const Tile& x);
Tile operator+(const Tile& x, const Tile& y);
Tile operator-(const Tile& x, const Tile& y);
Tile operator*(const Tile& x, const Tile& y);
Tile operator/(const Tile& x, const Tile& y);
Tile operator%(const Tile& x, const Tile& y);
Tile operator&(const Tile& x, const Tile& y);
Tile operator|(const Tile& x, const Tile& y);
Tile operator^(const Tile& x, const Tile& y);
Tile operator<<(const Tile& x, const Tile& y);
Tile operator>>(const Tile& x, const Tile& y);
Tile operator&&(const Tile& x, const Tile& y);
Tile operator||(const Tile& x, const Tile& y);
Tile operator==(const Tile& x, const Tile& y);
Tile operator!=(const Tile& x, const Tile& y);
Tile operator<(const Tile& x, const Tile& y);
Tile operator<=(const Tile& x, const Tile& y);
Tile operator>(const Tile& x, const Tile& y);
Tile operator>=(const Tile& x, const Tile& y);
inline Tile& operator+=(Tile& x, const Tile& y) { return x = x + y; }
inline Tile& operator-=(Tile& x, const Tile& y) { return x = x - y; }
inline Tile& operator*=(Tile& x, const Tile& y) { return x = x * y; }
inline Tile& operator/=(Tile& x, const Tile& y) { return x = x / y; }
inline Tile& operator%=(Tile& x, const Tile& y) { return x = x % y; }
inline Tile& operator&=(Tile& x, const Tile& y) { return x = x & y; }
inline Tile& operator|=(Tile& x, const Tile& y) { return x = x | y; }
inline Tile& operator^=(Tile& x, const Tile& y) { return x = x ^ y; }
inline Tile& operator<<=(Tile& x, const Tile& y) { return x = x << y; }
inline Tile& operator>>=(Tile& x, const Tile& y) { return x = x >> y; }

Tile abs(const Tile& x);
Tile floor(const Tile& x);
Tile ceil(const Tile& x);
Tile round(const Tile& x);
Tile trunc(const Tile& x);
Tile sqrt(const Tile& x);
Tile rsqrt(const Tile& x);
Tile exp(const Tile& x);
Tile exp2(const Tile& x);
/// The hardware's approximation: within 1e-6 for arguments up to 0, and exactly 0 at minus infinity.
Tile fast_exp2(const Tile& x);
Tile expm1(const Tile& x);
Tile log(const Tile& x);
Tile log2(const Tile& x);
Tile log1p(const Tile& x);
Tile sin(const Tile& x);
Tile cos(const Tile& x);
Tile tanh(const Tile& x);
Tile erf(const Tile& x);
Tile isnan(const Tile& x);
Tile isinf(const Tile& x);
Tile isfinite(const Tile& x);
Tile pow(const Tile& x, const Tile& y);
Tile minimum(const Tile& x, const Tile& y);
Tile maximum(const Tile& x, const Tile& y);
Tile fma(const Tile& x, const Tile& y, const Tile& z);
/// As NumPy's: the quotient rounds down, and the remainder has the divisor's sign.
Tile floor_divide(const Tile& x, const Tile& y);
Tile remainder(const Tile& x, const Tile& y);

// Products, reductions and scans.

/// `sum + a · b` for `a` [m, k] and `b` [k, n]. Narrow floats accumulate in float32, short integers in int32.
Tile dot(const Tile& a, const Tile& b, const std::optional<Tile>& sum = {}, Precision precision = Precision::full,
         Where where = Where::current());

struct ReduceOptions {
  std::optional<int> axis;  ///< All of them by default.
  bool keepdims = false;
};
/// Half precision is summed and multiplied in float32, which the result keeps. Bools and short integers become int32.
Tile sum(const Tile& x, const ReduceOptions& options = {}, Where where = Where::current());
Tile prod(const Tile& x, const ReduceOptions& options = {}, Where where = Where::current());
Tile max(const Tile& x, const ReduceOptions& options = {}, Where where = Where::current());
Tile min(const Tile& x, const ReduceOptions& options = {}, Where where = Where::current());

/// Combines two tuples, element by element. It may use elementwise maths and plain numbers.
using Combiner = std::function<std::vector<Tile>(const std::vector<Tile>&, const std::vector<Tile>&)>;
/// `combine` must be associative and commutative.
std::vector<Tile> reduce(const std::vector<Tile>& tiles, const Combiner& combine, const ReduceOptions& options = {},
                         Where where = Where::current());
/// The inclusive scan. `combine` must be associative, and gets the earlier tuple first.
std::vector<Tile> scan(const std::vector<Tile>& tiles, const Combiner& combine, int axis = -1,
                       Where where = Where::current());
Tile cumsum(const Tile& x, int axis = -1, Where where = Where::current());

// Control flow, on scalars.

/// `for (Tile i : range(...))` records a loop. Its body runs once, and may not be left by `break` or `return`.
class Range {
 public:
  struct End {};
  class Iterator {
   public:
    Tile operator*() const;
    Iterator& operator++();
    bool operator!=(End) const { return open_; }

   private:
    friend class Range;
    explicit Iterator(const Tile& counter) : counter_(counter) {}

    Tile counter_;
    bool open_ = true;
  };

  Range(const Tile& start, const Tile& stop, const Tile& step, Where where);
  Iterator begin() const;
  static End end() { return {}; }

 private:
  Tile start_, stop_, step_;
  Where where_;
};

/// `step` must be positive.
Range range(const Tile& start, const Tile& stop, const Tile& step = 1, Where where = Where::current());
Range range(const Tile& stop, Where where = Where::current());
void if_(const Tile& condition, const std::function<void()>& then, const std::function<void()>& otherwise = {},
         Where where = Where::current());
void while_(const std::function<Tile()>& condition, const std::function<void()>& body, Where where = Where::current());

// Promises, and debugging.

/// Raises an `out_of_range` error on the host, no later than the next read of a result, if `condition` is false
/// anywhere. Each "{}" in `message` shows one of up to two integer `values` there. The block runs on.
void check(const Tile& condition, std::string_view message, const std::vector<Tile>& values = {},
           Where where = Where::current());
/// `x`, which the caller promises is a multiple of `divisor`. It lets loads and stores move whole vectors.
Tile assume_multiple(const Tile& x, std::int64_t divisor, Where where = Where::current());
/// Each block that reaches it writes a line to standard output, no later than the next read of a result. Each "{}" in
/// `message` shows the next of `values`, and those left over follow the message.
void print(std::string_view message, const std::vector<Tile>& values = {}, Where where = Where::current());

}  // namespace tegula::lang
