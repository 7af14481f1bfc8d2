// Padding holds arbitrary values. Only the operations that could let them out need care.
#include <algorithm>
#include <set>

#include "codegen/facts.h"
#include "codegen/passes/passes.h"
#include "codegen/passes/rewrite.h"
#include "core/extent.h"

namespace tegula::codegen {
namespace {

using ir::Opcode;
using ir::Value;

Shape without_ones(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

/// Tiles, each with an axis.
using Axes = std::set<std::pair<Value, int>>;

/// Where a product's operand comes straight from a load, that load can give zeros for the padding along k. Masking them
/// afterwards would take the operand through registers, and out of the pipeline.
Axes find_zeros_to_load(const ir::Kernel& kernel) {
  const Facts facts(kernel);
  Axes zeros;
  const auto consider = [&](Value operand, int k_axis) {
    const ir::Op* transpose = facts.defined_by(operand, Opcode::transpose);
    const ir::Op* load = facts.defined_by(transpose != nullptr ? transpose->operands[0] : operand, Opcode::load);
    if (load == nullptr) return;
    const ir::Access access = ir::Access::of(*load);
    const int axis = transpose != nullptr ? static_cast<int>(transpose->attributes[k_axis]) : k_axis;
    const auto& [dtype, shape] = kernel.type(load->result());
    const auto along = std::ranges::find(access.axes, axis, &ir::Access::Axis::tile_axis);
    if (along == access.axes.end() || facts.constant(access.data) != 0 || !kernel.type(along->index).shape.empty())
      return;
    // A vector must lie wholly inside the view or outside it.
    if (facts.constant(along->stride) == 1 && shape[axis] % facts.aligned_run(access, dtype) != 0) return;
    zeros.emplace(load->result(), axis);
    zeros.emplace(operand, k_axis);
  };
  ir::walk(kernel.body, [&](const ir::Op& op) {
    if (op.code != Opcode::dot) return;
    consider(op.operands[0], 1);
    consider(op.operands[1], 0);
  });
  return zeros;
}

class Padder {
 public:
  Padder(ir::Kernel& kernel, const std::vector<ir::Type>& original, const Axes& zeros, Rewriter& out)
      : kernel_(kernel), original_(original), zeros_(zeros), out_(out) {}

  void pad(ir::Op& op) {
    switch (op.code) {
      case Opcode::slice: return out_.define(op.result(), slice(op));
      case Opcode::concat: return out_.define(op.result(), concat(op));
      case Opcode::reshape: return out_.define(op.result(), reshape(op));
      case Opcode::gather: clamp_positions(op); break;
      case Opcode::reduce: skip_padding(op); break;
      case Opcode::argsort: fill_padding(op.operands[0], static_cast<int>(op.attributes[0]), -1); break;
      case Opcode::scatter: fill_padding(op.operands[1], static_cast<int>(op.attributes[0]), -1); break;
      case Opcode::dot:
        if (!zeros_.contains({op.operands[0], 1})) fill_padding(op.operands[0], 1, 0);
        if (!zeros_.contains({op.operands[1], 0})) fill_padding(op.operands[1], 0, 0);
        break;
      case Opcode::load: end_view_with_tile(op); break;
      case Opcode::atomic:
      case Opcode::store: {
        ir::Access access = ir::Access::of(op);
        access.mask = restrict(access.mask, access.data);
        access.write_to(op);
        break;
      }
      case Opcode::check: {
        const Value failed = restrict(out_.apply(Opcode::bit_not, {op.operands[0]}), op.operands[0]);
        op.operands[0] = out_.apply(Opcode::bit_not, {failed});
        break;
      }
      default: break;
    }
    out_.keep(std::move(op));
  }

 private:
  const Shape& shape(Value value) const { return original_[value.id].shape; }
  Shape padded(Value value) const { return out_.type(value).shape; }
  bool is_padded(Value value, int axis) const { return shape(value)[axis] != padded(value)[axis]; }
  Value number(std::int64_t value) { return out_.constant(value, int32); }

  Value inside(Value tile, int axis) {
    return out_.apply(Opcode::less, {out_.iota(padded(tile), axis), number(shape(tile)[axis])});
  }

  /// `mask`, and false in the padding of `tile`.
  Value restrict(Value mask, Value tile) {
    for (int axis = 0; axis < std::ssize(shape(tile)); ++axis) {
      if (is_padded(tile, axis)) mask = out_.apply(Opcode::bit_and, {mask, inside(tile, axis)});
    }
    return mask;
  }

  void fill_padding(Value& tile, int axis, int fill) {
    if (!is_padded(tile, axis)) return;
    tile = out_.apply(Opcode::select, {inside(tile, axis), tile, out_.constant(fill, out_.type(tile).dtype)});
  }

  void end_view_with_tile(ir::Op& load) {
    ir::Access access = ir::Access::of(load);
    for (ir::Access::Axis& axis : access.axes) {
      if (!zeros_.contains({load.result(), axis.tile_axis}) || !is_padded(load.result(), axis.tile_axis)) continue;
      const Value extent = out_.constant(shape(load.result())[axis.tile_axis], kernel_.index_dtype);
      const Value end = out_.apply(Opcode::add, {axis.index, extent});
      // A size is never negative, although a tile may start before the view.
      const Value least = out_.constant(0, kernel_.index_dtype);
      axis.size = out_.apply(Opcode::minimum, {axis.size, out_.apply(Opcode::maximum, {end, least})});
    }
    access.write_to(load);
  }

  Value gather(Value tile, Value positions, int axis) {
    return out_.make(Opcode::gather, {out_.type(tile).dtype, padded(positions)}, {tile, positions}, {axis});
  }

  /// `extent` elements along `axis`, from `start`.
  Value shift(Value tile, int axis, std::int64_t start, std::int64_t extent) {
    Shape result = padded(tile);
    if (start == 0 && result[axis] == extent) return tile;
    result[axis] = extent;
    return gather(tile, out_.apply(Opcode::add, {out_.iota(result, axis), number(start)}), axis);
  }

  Value slice(const ir::Op& op) {
    Value tile = op.operands[0];
    const Shape result = padded(op.result());
    for (int axis = 0; axis < std::ssize(result); ++axis) tile = shift(tile, axis, op.attributes[axis], result[axis]);
    return tile;
  }

  Value concat(const ir::Op& op) {
    const int axis = static_cast<int>(op.attributes[0]);
    const Shape result = padded(op.result());
    Value whole;
    std::int64_t start = 0;
    for (const Value part : op.operands) {
      const Value placed = shift(part, axis, -start, result[axis]);
      const Value earlier = out_.apply(Opcode::less, {out_.iota(result, axis), number(start)});
      whole = start == 0 ? placed : out_.apply(Opcode::select, {earlier, whole, placed});
      start += shape(part)[axis];
    }
    return whole;
  }

  Value reshape(const ir::Op& op) {
    const Value from = op.operands[0];
    const Value to = op.result();
    if (shape(from) == padded(from) || without_ones(shape(from)) == without_ones(shape(to))) return from;
    Value index = number(0);
    for (int axis = 0; axis < std::ssize(shape(to)); ++axis) {
      const Value scaled = out_.apply(Opcode::multiply, {index, number(shape(to)[axis])});
      index = out_.apply(Opcode::add, {scaled, out_.iota(padded(to), axis)});
    }
    Value position = number(0);
    const Strides strides = row_major_strides(padded(from));
    for (std::size_t axis = strides.size(); axis-- > 0;) {
      const Value extent = number(shape(from)[axis]);
      const Value along = out_.apply(Opcode::remainder, {index, extent});
      position = out_.apply(Opcode::add, {position, out_.apply(Opcode::multiply, {along, number(strides[axis])})});
      index = out_.apply(Opcode::divide, {index, extent});
    }
    const auto flatten = [&](Value tile) { return out_.reshape(tile, {element_count(padded(tile))}); };
    return gather(flatten(from), flatten(position), 0);
  }

  void clamp_positions(ir::Op& op) {
    const int axis = static_cast<int>(op.attributes[0]);
    if (!is_padded(op.operands[0], axis)) return;
    op.operands[1] = out_.apply(Opcode::minimum, {op.operands[1], number(shape(op.operands[0])[axis] - 1)});
  }

  /// A combiner need not have an identity, so each tuple gains a flag that says whether it is real.
  void skip_padding(ir::Op& op) {
    const int axis = static_cast<int>(op.attributes[0]);
    if (!is_padded(op.operands[0], axis)) return;
    const auto count = std::ssize(op.operands);
    op.operands.push_back(inside(op.operands[0], axis));
    op.results.push_back(kernel_.new_value({bool_, padded(op.result())}));

    ir::Region& combiner = op.regions[0];
    Rewriter inner(kernel_, combiner.ops, op.location);
    const Value first = kernel_.new_value({bool_, {}});
    const Value second = kernel_.new_value({bool_, {}});
    const Value both = inner.apply(Opcode::bit_and, {first, second});
    for (int i = 0; i < count; ++i) {
      const Value either = inner.apply(Opcode::select, {first, combiner.arguments[i], combiner.arguments[count + i]});
      combiner.yields[i] = inner.apply(Opcode::select, {both, combiner.yields[i], either});
    }
    combiner.yields.push_back(inner.apply(Opcode::bit_or, {first, second}));
    combiner.arguments.insert(combiner.arguments.begin() + count, first);
    combiner.arguments.push_back(second);
  }

  ir::Kernel& kernel_;
  const std::vector<ir::Type>& original_;
  const Axes& zeros_;
  Rewriter& out_;
};

}  // namespace

void pad_tiles(ir::Kernel& kernel) {
  const std::vector<ir::Type> original = kernel.types;
  const Axes zeros = find_zeros_to_load(kernel);
  for (ir::Type& type : kernel.types) std::ranges::transform(type.shape, type.shape.begin(), ceil_pow2);
  rewrite(kernel, kernel.body, [&](Rewriter& out, ir::Op& op) { Padder(kernel, original, zeros, out).pad(op); });
}

}  // namespace tegula::codegen
