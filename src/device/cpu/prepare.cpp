#include "device/cpu/prepare.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "core/bits.h"
#include "device/cpu/narrow_product.h"
#include "lang/dead_code.h"

namespace tegula::cpu {
namespace {

using ir::Op;
using ir::Opcode;
using ir::Value;
using Values = std::vector<Value>;

/// Whether `dot` needs such operands in the dtype of its accumulator.
bool needs_widening(Dtype dtype) { return is_integer(dtype) ? !has_narrow_integer_product(dtype) : is_float8(dtype); }

class Rewriter {
 public:
  explicit Rewriter(ir::Kernel& kernel) : kernel_(kernel), replacements_(kernel.types.size()) {}

  void rewrite(ir::Region& region) {
    std::vector<Op> outer = std::exchange(ops_, {});
    for (Op& op : region.ops) {
      replace(op.operands);
      rewrite(op);
    }
    replace(region.yields);
    region.ops = std::exchange(ops_, std::move(outer));
  }

 private:
  void rewrite(Op& op) {
    const Opcode code = op.code;
    const bool moves = code == Opcode::reshape || code == Opcode::transpose || code == Opcode::slice;
    if (ir::is_elementwise(code)) {
      replacements_[op.result().id] = elementwise(code, dtype(op.result()), op.operands);
    } else if (code == Opcode::broadcast || (moves && shape(source(op.operands[0])).empty())) {
      replacements_[op.result().id] = broadcast(op.operands[0], shape(op.result()));
    } else if (code == Opcode::iota) {
      replacements_[op.result().id] = iota(op);
    } else if (code == Opcode::load && dtype(op.result()) == bool_) {
      // Another library's memory may hold any byte but 0 for true, where steps count on 1.
      const Value bytes = ops_.emplace_back(std::move(op)).result();
      replacements_[bytes.id] = emit(Opcode::cast, {bool_, shape(bytes)}, {bytes});
    } else if (ir::has_combiner(code) && !(code == Opcode::reduce ? folds_rows(op) : is_running_sum(op))) {
      const Values results = code == Opcode::reduce ? reduce_by_halves(op) : scan_by_doubling(op);
      for (std::size_t i = 0; i < results.size(); ++i) replacements_[op.results[i].id] = results[i];
    } else {
      if (code == Opcode::scatter) widen_as_added(op);
      if (code == Opcode::dot && needs_widening(dtype(op.operands[0]))) {
        for (Value& operand : op.operands) operand = cast(operand, dtype(op.result()));
      }
      if (!ir::has_combiner(code)) {
        for (ir::Region& region : op.regions) rewrite(region);
      }
      ops_.push_back(std::move(op));
    }
  }

  void replace(Values& values) const {
    for (Value& value : values) {
      if (replacements_[value.id].id >= 0) value = replacements_[value.id];
    }
  }

  Dtype dtype(Value value) const { return kernel_.type(value).dtype; }
  Shape shape(Value value) const { return kernel_.type(value).shape; }

  Value emit(Opcode code, ir::Type type, Values operands, std::vector<std::int64_t> attributes = {}) {
    const Value result = kernel_.new_value(std::move(type));
    ops_.push_back({code, std::move(operands), {result}, std::move(attributes)});
    return result;
  }

  /// What `value` is a broadcast of, or itself.
  Value source(Value value) const {
    const bool known = static_cast<std::size_t>(value.id) < sources_.size() && sources_[value.id].id >= 0;
    return known ? sources_[value.id] : value;
  }

  Value broadcast(Value value, const Shape& to) {
    if (shape(value) == to) return value;
    value = source(value);
    if (shape(value) == to) return value;
    const Value result = emit(Opcode::broadcast, {dtype(value), to}, {value});
    sources_.resize(kernel_.types.size());
    sources_[result.id] = value;
    return result;
  }

  Value iota(const Op& op) {
    const Shape full = shape(op.result());
    Shape line(full.size(), 1);
    line[op.attributes[0]] = full[op.attributes[0]];
    return broadcast(emit(Opcode::iota, {dtype(op.result()), line}, {}, op.attributes), full);
  }

  Value elementwise(Opcode code, Dtype to, Values operands) {
    const Shape full = shape(operands[0]);
    Shape narrow;
    for (const Value operand : operands) {
      const Shape own = shape(source(operand));
      narrow.resize(std::max(narrow.size(), own.size()), 1);
      for (std::size_t axis = 0; axis < own.size(); ++axis) narrow[axis] = std::max(narrow[axis], own[axis]);
    }
    for (Value& operand : operands) operand = broadcast(operand, narrow);
    return broadcast(code == Opcode::cast ? cast(operands[0], to) : widened(code, to, std::move(operands)), full);
  }

  Value widened(Opcode code, Dtype to, Values operands) {
    const bool widens = is_narrow_float(dtype(operands.back())) && code != Opcode::select && code != Opcode::bitcast;
    if (widens) {
      for (Value& operand : operands) operand = cast(operand, float32);
    }
    ir::Type type{widens && is_narrow_float(to) ? float32 : to, shape(operands[0])};
    return cast(emit(code, std::move(type), std::move(operands)), to);
  }

  Value cast(Value value, Dtype to) {
    const Dtype from = dtype(value);
    if (from == to) return value;
    // Each detour is exact within the narrow float's range, so the value is still rounded once.
    if ((is_narrow_float(from) && to != float32) || (is_float8(to) && !is_floating(from))) {
      value = cast(value, float32);
    } else if (is_half(to) && !is_floating(from) && (itemsize(from) < 8 || to == float16)) {
      value = cast(value, itemsize(from) <= 2 ? float32 : float64);
    }
    return emit(Opcode::cast, {to, shape(value)}, {value});
  }

  /// The one operation that a combiner applies to its two arguments, if that is all that it does.
  static std::optional<Opcode> sole_operation(const Op& op) {
    const ir::Region& combiner = op.regions[0];
    if (op.operands.size() != 1 || combiner.ops.size() != 1) return {};
    const Op& only = combiner.ops[0];
    if (!std::ranges::is_permutation(only.operands, combiner.arguments) || combiner.yields != only.results) return {};
    return only.code;
  }

  bool folds_rows(const Op& op) const {
    const std::optional<Opcode> code = sole_operation(op);
    const Form form = Form::of(shape(op.operands[0]), float32);
    const std::int64_t length = form.extents[op.attributes[0]];
    return (code == Opcode::add || code == Opcode::minimum || code == Opcode::maximum) &&
           dtype(op.result()) == float32 && form.row_axis() == op.attributes[0] && length > 1 &&
           length * form.itemsize <= work_bytes;
  }

  bool is_running_sum(const Op& op) const {
    return sole_operation(op) == Opcode::add && itemsize(dtype(op.result())) >= 4;
  }

  /// A scatter may skip most of its values, so it converts only those that it adds.
  void widen_as_added(Op& scatter) const {
    Value& values = scatter.operands[2];
    if (static_cast<Opcode>(scatter.attributes[1]) != Opcode::add || dtype(values) != float64) return;
    const auto made = std::ranges::find(ops_, Values{values}, &Op::results);
    if (made != ops_.end() && made->code == Opcode::cast && dtype(made->operands[0]) == float32)
      values = made->operands[0];
  }

  /// Runs a combiner on whole tiles.
  Values combine(const ir::Region& combiner, const Values& first, const Values& second) {
    for (std::size_t i = 0; i < first.size(); ++i) {
      replacements_[combiner.arguments[i].id] = first[i];
      replacements_[combiner.arguments[first.size() + i].id] = second[i];
    }
    for (const Op& op : combiner.ops) {
      const Dtype to = dtype(op.result());
      Values operands = op.operands;
      replace(operands);
      replacements_[op.result().id] = op.code == Opcode::constant
                                          ? broadcast(emit(op.code, {to, {}}, {}, op.attributes), shape(first[0]))
                                          : elementwise(op.code, to, std::move(operands));
    }
    Values results = combiner.yields;
    replace(results);
    return results;
  }

  Values slices(Values tiles, std::int64_t axis, std::int64_t begin, std::int64_t extent) {
    Shape part = shape(tiles[0]);
    part[axis] = extent;
    Shape start(part.size(), 0);
    start[axis] = begin;
    for (Value& tile : tiles) tile = emit(Opcode::slice, {dtype(tile), part}, {tile}, start);
    return tiles;
  }

  Values reduce_by_halves(const Op& op) {
    const std::int64_t axis = op.attributes[0];
    Values tiles = op.operands;
    Values odd_ones;
    for (std::int64_t extent = shape(tiles[0])[axis]; extent > 1; extent /= 2) {
      if (extent % 2 != 0) {
        const Values last = slices(tiles, axis, extent - 1, 1);
        odd_ones = odd_ones.empty() ? last : combine(op.regions[0], last, odd_ones);
      }
      const Values lower = slices(tiles, axis, 0, extent / 2);
      tiles = combine(op.regions[0], lower, slices(tiles, axis, extent / 2, extent / 2));
    }
    return odd_ones.empty() ? tiles : combine(op.regions[0], tiles, odd_ones);
  }

  /// After each step an element holds the combination of twice as many that end at it.
  Values scan_by_doubling(const Op& op) {
    const std::int64_t axis = op.attributes[0];
    Values tiles = op.operands;
    const Shape whole = shape(tiles[0]);
    for (std::int64_t distance = 1; distance < whole[axis]; distance *= 2) {
      const Values finished = slices(tiles, axis, 0, distance);
      const Values earlier = slices(tiles, axis, 0, whole[axis] - distance);
      const Values rest = combine(op.regions[0], earlier, slices(tiles, axis, distance, whole[axis] - distance));
      for (std::size_t i = 0; i < tiles.size(); ++i)
        tiles[i] = emit(Opcode::concat, {dtype(tiles[i]), whole}, {finished[i], rest[i]}, {axis});
    }
    return tiles;
  }

  ir::Kernel& kernel_;
  std::vector<Op> ops_;  // Of the region being rewritten.
  Values replacements_;  // By the id of a value of the original kernel.
  Values sources_;       // By the id of a broadcast's result.
};

}  // namespace

ir::Kernel prepare(ir::Kernel kernel) {
  Rewriter(kernel).rewrite(kernel.body);
  drop_dead_code(kernel);
  return kernel;
}

}  // namespace tegula::cpu
