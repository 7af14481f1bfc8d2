// Builds a kernel's body anew, simplifying each operation as it is added.
#pragma once

#include <deque>
#include <optional>
#include <unordered_map>
#include <vector>

#include "lang/ir.h"

namespace tegula::ir {

/// An operation that was added before is shared, and one that a loop does not change goes before that loop.
class Builder {
 public:
  explicit Builder(Kernel& kernel);

  const Type& type(Value value) const { return kernel_.type(value); }
  /// The operation that gives `value`, if it has that code.
  const Op* definition(Value value, Opcode code) const;
  /// The scalar that `value` is, or is a broadcast of.
  std::optional<Value> uniform(Value value) const;
  /// The bits of every element of `value`, if they are known and the same.
  std::optional<std::uint64_t> bits(Value value) const;

  /// Adds an operation with one result, and gives that or a simpler value.
  Value add(Op op);
  /// Adds an operation as it is.
  void append(Op op);
  Value emit(Opcode code, std::vector<Value> operands, Type type, std::vector<std::int64_t> attributes = {});
  Value constant(std::uint64_t bits, Type type);

  /// Starts a region of an operation with the code `owner`.
  void open(Opcode owner, const std::vector<Value>& arguments);
  std::vector<Op> close();

 private:
  struct Node {
    Op op;
    int depth = 0;   ///< Of the region that it stands in.
    int serial = 0;  ///< Of the same.
  };

  struct Facts {
    Node* node = nullptr;
    int floor = 0;  ///< The depth of the outermost region that could compute it.
    /// A tile made only of broadcasts and iotas, which is cheaper to make again than to keep.
    bool inflated = false;
  };

  struct Frame {
    Opcode owner = Opcode::if_;
    int serial = 0;
    std::vector<Node*> nodes;
  };

  int depth() const { return static_cast<int>(frames_.size()) - 1; }
  bool is_shareable(const Op& op) const;
  bool is_inflated(const Op& op) const;
  std::uint64_t hash(const Op& op) const;
  bool can_stand_for(const Node& node, const Op& op) const;
  int best_depth(const Op& op, int floor) const;
  void move_to(Node& node, int depth);
  Node& place(Op op);

  Kernel& kernel_;
  std::deque<Node> nodes_;
  std::vector<Facts> facts_;  ///< By value id.
  std::vector<Frame> frames_;
  std::unordered_map<std::uint64_t, const Node*> shared_;  ///< By hash.
  int frame_count_ = 1;
  Location location_;
};

/// A simpler value for the result of `op`, built with `builder`. They may instead put `op` in its usual form.
std::optional<Value> rewrite_elementwise(Builder& builder, Op& op);
std::optional<Value> rewrite_shaping(Builder& builder, const Op& op);

}  // namespace tegula::ir
