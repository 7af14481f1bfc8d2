// The tile IR: the program of one block, in structured SSA form.
#pragma once

#include <compare>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "lang/opcode.h"
#include "tegula/dtype.h"
#include "tegula/shape.h"

namespace tegula::ir {

/// A scalar has rank 0. Every extent is at least 1.
struct Type {
  Dtype dtype = float32;
  Shape shape;

  friend bool operator==(const Type&, const Type&) = default;
};

struct Value {
  int id = -1;

  friend auto operator<=>(const Value&, const Value&) = default;
};

/// The line of the kernel's author that an operation came from. `file` has static storage.
struct Location {
  const char* file = "";
  int line = 0;
};

struct Op;

/// Its operations may use the values of the regions around it.
struct Region {
  std::vector<Value> arguments;
  std::vector<Op> ops;
  std::vector<Value> yields;
};

/// `Opcode` says what each field holds.
struct Op {
  Opcode code = Opcode::constant;
  std::vector<Value> operands;
  std::vector<Value> results;
  std::vector<std::int64_t> attributes;
  std::vector<Region> regions;
  std::string text;
  Location location;
  Atomic atomic;

  Value result() const { return results.front(); }
};

/// Where a load, a store or an atomic goes. Element `e` of the tile has, on each axis of the view, the coordinate
/// `index[e] + (tile_axis < 0 ? 0 : e[tile_axis])`, and lies at `offset + sum(coordinate * stride)` elements of the
/// tile's dtype from the buffer's origin. It is skipped unless `mask[e]` holds and every coordinate is in `[0, size)`.
///
/// `mask`, `data` and each `index` are scalars or have the tile's shape; the rest are scalars. All but `mask` and
/// `data` have the kernel's index dtype. A store's `data` always has the tile's shape. No two axes share a `tile_axis`.
struct Access {
  struct Axis {
    Value index, size, stride;
    int tile_axis = -1;
  };

  int buffer = 0;
  Value offset;
  Value mask;
  Value data;  ///< What a load gives for a skipped element, or what a store writes.
  std::vector<Axis> axes;
  std::optional<Value> expected;  ///< Of an atomic `cas`. It and any atomic's `data` have the tile's shape.

  static Access of(const Op& op);
  /// Replaces the operands and attributes of `op`.
  void write_to(Op& op) const;
};

/// Memory that a kernel is given. Its origin is the address of the argument's first element.
struct BufferParameter {
  bool writable = false;
  int alignment = 1;       ///< Of the origin, in bytes: the element's size, or 16.
  int bindings = 1;        ///< More than 1 if it spans more than `Target::max_binding_bytes`.
  bool ascending = false;  ///< No stride is negative.
};

/// Wishes about the schedule. They never change which values a kernel computes; 0 leaves the choice to the compiler.
struct Hints {
  int threads = 0;
  int stages = 0;
  bool persistent = false;
  bool prefetch = false;
  int cluster = 0;
};

struct Kernel {
  std::string name;  ///< For people: it never reaches generated code.
  Dtype index_dtype = int32;
  int grid_rank = 3;  ///< Axes of the grid from this one on have extent 1.
  Hints hints;
  std::vector<BufferParameter> buffers;
  std::vector<Dtype> scalars;
  std::vector<Type> types;  ///< By value id.
  Region body;

  const Type& type(Value value) const { return types[value.id]; }
  Value new_value(Type type);
};

/// Visits the operations of `region` and of the regions within, each before those that it holds.
void walk(const Region& region, const std::function<void(const Op&)>& visit);
void walk_mutable(Region& region, const std::function<void(Op&)>& visit);

/// Of `op` and of all that it holds.
Effects effects(const Op& op);

/// Whether some atomic has an order other than `relaxed`.
bool has_ordered_atomics(const Kernel& kernel);

/// Throws `internal` at the first operation that breaks a rule of the IR.
void verify(const Kernel& kernel);

/// The text form, with values numbered in order. It holds all that decides the compiled code, so it is a cache's key.
std::string to_string(const Kernel& kernel);

/// "float32[8, 4]", or for a scalar "float32".
std::string to_string(const Type& type);

/// "file:line: ", or nothing for an unknown place.
std::string to_string(const Location& location);

/// Folds constants, shares common expressions, hoists what a loop does not change, and drops dead code. Values
/// are numbered afresh; buffers and scalars keep their places.
void simplify(Kernel& kernel);

}  // namespace tegula::ir
