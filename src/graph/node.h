// The lazy graph that tensors point into.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "device/failure_log.h"
#include "graph/layout.h"
#include "tegula/device.h"
#include "tegula/dtype.h"
#include "tegula/scalar.h"

namespace tegula::graph {

class Primitive;
struct Operation;

/// A computed array holds its elements in row-major order. One from outside is flat.
struct Type {
  Dtype dtype = float32;
  Shape shape;

  std::int64_t bytes() const;
};

/// Device memory that holds an array, which starts on a multiple of 16 bytes.
struct Storage {
  std::shared_ptr<backend::Buffer> buffer;
  std::int64_t offset = 0;  ///< In bytes.
  /// Whether it came from the pool. Other memory is never written.
  bool owned = true;
  backend::Status status;  ///< Of the checks that its contents depend on.
};

/// An array in memory, a recipe for one, or the stand-in for an argument of a traced function.
struct Value {
  struct Argument {
    int position = 0;
    bool is_number = false;
    /// If set, the program gets the number's `excess_over` this dtype, and not the number.
    std::optional<Dtype> excess_over;
  };

  Type type;
  /// What is made of plain numbers alone has none. It joins the device of what it meets, and is never stored.
  std::optional<Device> device;
  std::optional<Argument> argument;
  /// The plain number that it was made of, before it was given a dtype.
  std::optional<Scalar> number;
  /// The trace during which it was made, or 0.
  std::uint64_t trace = 0;
  /// Whether it depends on an argument, and so has no elements to read.
  bool symbolic = false;
  /// How many other libraries may change its memory: its owner, if it is borrowed, and those that it was lent to.
  /// Threads reach it through `std::atomic_ref`.
  mutable int sharers = 0;
  /// How many pullbacks have saved it, and likewise.
  mutable int savers = 0;

  // Evaluation trades the first of these for the second. The lock of the device's context guards them.
  std::shared_ptr<Operation> producer;
  std::shared_ptr<Storage> storage;

  bool is_shared() const { return std::atomic_ref(sharers) > 0; }
};

/// What a tensor is: a view of a value. It never changes.
class Node {
 public:
  std::shared_ptr<Value> value;
  Layout layout;
  /// Whether it stands for a plain number, whose dtype gives way.
  bool weak = false;
};

struct Operation {
  Operation(std::shared_ptr<const Primitive> primitive, std::vector<Node> inputs, std::vector<Type> types);
  Operation(const Operation&) = delete;
  Operation& operator=(const Operation&) = delete;
  /// Takes constant stack, however long the chain behind it.
  ~Operation();

  std::shared_ptr<const Primitive> primitive;
  std::vector<Node> inputs;
  std::vector<Type> types;  ///< Of the results.
  std::vector<std::weak_ptr<Value>> results;
  /// Later operations have higher ones.
  std::uint64_t serial;
};

}  // namespace tegula::graph
