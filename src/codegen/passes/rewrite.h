// Tools for the passes that replace operations of the tile IR by others.
#pragma once

#include <functional>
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
  /// An elementwise operation. Scalar operands are broadcast.
  ir::Value apply(ir::Opcode code, std::vector<ir::Value> operands);
  ir::Value constant(Scalar value, Dtype dtype);
  ir::Value iota(const Shape& shape, int axis);
  ir::Value cast(ir::Value value, Dtype dtype);
  ir::Value reshape(ir::Value value, const Shape& shape);
  ir::Value broadcast(ir::Value value, const Shape& shape);
  /// Swaps the axes of a matrix.
  ir::Value transpose(ir::Value matrix);
  /// Keeps the axis.
  ir::Value sum(ir::Value value, int axis);

 private:
  ir::Kernel& kernel_;
  std::vector<ir::Op>& ops_;
  ir::Location location_;
};

/// Hands each operation to `replace`, which emits it or what stands for it. Regions come before their operation.
void rewrite(ir::Kernel& kernel, ir::Region& region, const std::function<void(Rewriter&, ir::Op&)>& replace);

}  // namespace tegula::codegen
