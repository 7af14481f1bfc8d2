// Tools for the passes that replace operations of the tile IR by others.
#pragma once

#include <functional>
#include <map>
#include <set>
#include <vector>

#include "lang/ir.h"
#include "tegula/scalar.h"

namespace tegula::codegen {

/// Appends operations to a list.
class Rewriter {
 public:
  Rewriter(ir::Kernel& kernel, std::vector<ir::Op>& ops, ir::Location location)
      : kernel_(kernel), ops_(ops), location_(location) {}

  /// A copy, since new values move the table of types.
  ir::Type type(ir::Value value) const { return kernel_.type(value); }

  void keep(ir::Op op) { ops_.push_back(std::move(op)); }
  /// Gives `result`, whose operation was dropped, the elements of `value`.
  void define(ir::Value result, ir::Value value);

  ir::Value make(ir::Opcode code, ir::Type type, std::vector<ir::Value> operands,
                 std::vector<std::int64_t> attributes = {});
  /// An operation without results.
  void command(ir::Opcode code, std::vector<ir::Value> operands = {}, std::vector<std::int64_t> attributes = {}) {
    keep({code, std::move(operands), {}, std::move(attributes), {}, {}, location_});
  }
  /// An elementwise operation. Scalar operands are broadcast.
  ir::Value apply(ir::Opcode code, std::vector<ir::Value> operands);
  ir::Value constant(Scalar value, Dtype dtype);
  ir::Value iota(const Shape& shape, int axis);
  ir::Value cast(ir::Value value, Dtype dtype);
  ir::Value reshape(ir::Value value, const Shape& shape);
  ir::Value broadcast(ir::Value value, const Shape& shape);
  /// Swaps the axes of a matrix.
  ir::Value transpose(ir::Value matrix);
  /// The counter that follows in a `for_`. It is never past `stop`, where it could wrap.
  ir::Value next_count(ir::Value counter, ir::Value stop, ir::Value stride);
  /// Keeps the axis.
  ir::Value sum(ir::Value value, int axis);

 private:
  ir::Kernel& kernel_;
  std::vector<ir::Op>& ops_;
  ir::Location location_;
};

/// Copies operations. The copies define new values, and use those of earlier copies.
class Cloner {
 public:
  explicit Cloner(ir::Kernel& kernel) : kernel_(kernel) {}

  void map(ir::Value original, ir::Value copy) { copies_[original] = copy; }
  /// A value that has no copy stands for itself.
  ir::Value operator[](ir::Value original) const;
  std::vector<ir::Value> operator[](std::vector<ir::Value> originals) const;

  ir::Op clone(const ir::Op& op);
  ir::Region clone(const ir::Region& region);

 private:
  std::vector<ir::Value> define(std::vector<ir::Value> originals);

  ir::Kernel& kernel_;
  std::map<ir::Value, ir::Value> copies_;
};

/// Makes a loop carry one more value, which is `argument` in its body, and gives its result.
ir::Value add_carried(ir::Kernel& kernel, ir::Op& loop, ir::Value initial, ir::Value argument, ir::Value next);

/// Puts a `stage` and an `unstage` after each of `loads`, so that they are pipelined as operands are.
void route_through_shared_memory(ir::Kernel& kernel, const std::set<ir::Value>& loads);

/// Hands each operation to `replace`, which emits it or what stands for it. Regions come before their operation.
void rewrite(ir::Kernel& kernel, ir::Region& region, const std::function<void(Rewriter&, ir::Op&)>& replace);

}  // namespace tegula::codegen
