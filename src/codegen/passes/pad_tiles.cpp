// Padding holds arbitrary values. Only the operations that could let them out need care.
#include <algorithm>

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

class Padder {
 public:
  Padder(ir::Kernel& kernel, const std::vector<ir::Type>& original, Rewriter& out)
      : kernel_(kernel), original_(original), out_(out) {}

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
        fill_padding(op.operands[0], 1, 0);
        fill_padding(op.operands[1], 0, 0);
        break;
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
  Rewriter& out_;
};

}  // namespace

void pad_tiles(ir::Kernel& kernel) {
  const std::vector<ir::Type> original = kernel.types;
  for (ir::Type& type : kernel.types) std::ranges::transform(type.shape, type.shape.begin(), ceil_pow2);
  rewrite(kernel, kernel.body, [&](Rewriter& out, ir::Op& op) { Padder(kernel, original, out).pad(op); });
}

}  // namespace tegula::codegen
