#include "lang/split_batches.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <utility>

#include "lang/carried.h"

namespace tegula::ir {
namespace {

using Values = std::vector<Value>;
constexpr int no_axis = -1;

bool is_control_flow(Opcode code) { return code >= Opcode::for_ && code <= Opcode::while_; }

/// The axis of `to` that holds what `axis` of `from` does, if a reshape leaves that whole.
std::optional<int> reshaped_axis(const Shape& from, int axis, const Shape& to) {
  const auto before = [](const Shape& shape, int end) {
    return std::accumulate(shape.begin(), shape.begin() + end, std::int64_t{1}, std::multiplies());
  };
  for (int other = 0; other < std::ssize(to); ++other) {
    if (to[other] == from[axis] && before(to, other) == before(from, axis)) return other;
  }
  return std::nullopt;
}

/// Splits the first batch axis of each product.
class Splitter {
 public:
  explicit Splitter(Kernel& kernel) : kernel_(kernel), axes_(kernel.types.size(), no_axis) {}

  /// Whether there was any.
  bool run() {
    walk(kernel_.body, [&](const Op& op) {
      if (op.code == Opcode::dot && shape_of(op).size() > 2) plan(op, 0);
    });
    if (plans_.empty()) return false;
    while (std::exchange(has_spread_, false)) walk(kernel_.body, [&](const Op& op) { spread(op); });
    rewrite(kernel_.body, {});
    return true;
  }

 private:
  /// A tile at each position of `axis`, without that axis.
  struct Parts {
    int axis = no_axis;
    Values values;
  };

  const Shape& shape_of(Value value) const { return kernel_.type(value).shape; }
  const Shape& shape_of(const Op& op) const {
    return shape_of(op.code == Opcode::store ? Access::of(op).data : op.result());
  }

  // Finding what to split.

  /// The axis of its operands that gives `axis` of the result, unless `op` mixes the positions along that.
  std::optional<int> operand_axis(const Op& op, int axis) const {
    const Shape& shape = shape_of(op);
    if (is_elementwise(op.code)) return axis;
    const auto if_apart = [&](bool apart) { return apart ? std::optional(axis) : std::nullopt; };
    switch (op.code) {
      case Opcode::iota:
      case Opcode::broadcast:
      case Opcode::load:
      case Opcode::store: return axis;
      case Opcode::atomic: return if_apart(op.atomic.order == Atomic::relaxed);
      case Opcode::reshape: return reshaped_axis(shape, axis, shape_of(op.operands[0]));
      case Opcode::transpose: return static_cast<int>(op.attributes[axis]);
      case Opcode::slice: return if_apart(shape_of(op.operands[0])[axis] == shape[axis]);
      case Opcode::dot: return if_apart(axis < std::ssize(shape) - 2);
      case Opcode::concat:
      case Opcode::gather:
      case Opcode::reduce:
      case Opcode::scan:
      case Opcode::argsort:
      case Opcode::scatter: return if_apart(axis != op.attributes[0]);
      default: return std::nullopt;
    }
  }

  void mark(Value value, int axis) {
    if (axes_[value.id] != no_axis || shape_of(value).empty()) return;
    axes_[value.id] = axis;
    has_spread_ = true;
  }

  void plan(const Op& op, int axis) {
    plans_[&op] = axis;
    for (const Value result : op.results) mark(result, axis);
    for (const Value operand : op.operands) mark(operand, *operand_axis(op, axis));
  }

  /// Splits whatever makes or takes a tile that is split.
  void spread(const Op& op) {
    if (is_control_flow(op.code)) return spread_over_carried(op);
    if (plans_.contains(&op) || op.code == Opcode::check) return;
    for (int axis = 0; axis < std::ssize(shape_of(op)); ++axis) {
      const std::optional<int> from = operand_axis(op, axis);
      if (!from) continue;
      const auto is_wanted = [&](Value result) { return axes_[result.id] == axis; };
      const auto is_split = [&](Value operand) {
        return axes_[operand.id] == *from && shape_of(operand)[*from] == shape_of(op)[axis];
      };
      if (std::ranges::any_of(op.results, is_wanted) || std::ranges::any_of(op.operands, is_split))
        return plan(op, axis);
    }
  }

  void spread_over_carried(const Op& op) {
    for (const Values& carried : carried_values(op)) {
      int axis = no_axis;
      for (const Value value : carried) axis = std::max(axis, axes_[value.id]);
      if (axis == no_axis) continue;
      for (const Value value : carried) mark(value, axis);
    }
  }

  // Splitting it. Each tile is also joined again under its old name, which is dead code unless something needs it
  // whole.

  Value emit(Opcode code, Values operands, Type type, std::vector<std::int64_t> attributes = {}) {
    const Value result = kernel_.new_value(std::move(type));
    ops_.push_back({code, std::move(operands), {result}, std::move(attributes), {}, {}, location_});
    return result;
  }

  Type part_type(Value value, int axis) const {
    Type type = kernel_.type(value);
    type.shape.erase(type.shape.begin() + axis);
    return type;
  }

  Type slice_type(Value value, int axis) const {
    Type type = kernel_.type(value);
    type.shape[axis] = 1;
    return type;
  }

  /// A scalar, or an axis of extent 1, serves every position.
  Value part(Value value, int axis, std::int64_t position) {
    if (shape_of(value).empty()) return value;
    position = std::min(position, shape_of(value)[axis] - 1);
    if (const auto known = parts_.find(value); known != parts_.end() && known->second.axis == axis)
      return known->second.values[position];
    std::vector<std::int64_t> start(shape_of(value).size());
    start[axis] = position;
    return emit(Opcode::reshape, {emit(Opcode::slice, {value}, slice_type(value, axis), start)},
                part_type(value, axis));
  }

  const Values& new_parts(Value whole, int axis) {
    Values values(shape_of(whole)[axis]);
    for (Value& value : values) value = kernel_.new_value(part_type(whole, axis));
    return (parts_[whole] = {axis, std::move(values)}).values;
  }

  void join(Value whole) {
    const auto& [axis, values] = parts_.at(whole);
    Values slices;
    for (const Value value : values) slices.push_back(emit(Opcode::reshape, {value}, slice_type(whole, axis)));
    ops_.push_back({Opcode::concat, slices, {whole}, {axis}, {}, {}, location_});
  }

  Value constant(std::int64_t number, const Type& type) {
    return emit(Opcode::broadcast, {emit(Opcode::constant, {}, {type.dtype}, {number})}, type);
  }

  void rename_values(Region& combiner) {
    std::map<Value, Value> names;
    const auto rename = [&](Values& values) {
      for (Value& value : values) {
        if (!names.contains(value)) names[value] = kernel_.new_value(kernel_.type(value));
        value = names[value];
      }
    };
    rename(combiner.arguments);
    for (Op& op : combiner.ops) {
      rename(op.operands);
      rename(op.results);
    }
    rename(combiner.yields);
  }

  void move_access(Op& op, int axis, std::int64_t position) {
    Access access = Access::of(op);
    for (Access::Axis& along : access.axes) {
      if (along.tile_axis == axis) {
        const Type type = kernel_.type(along.index);
        along.index = emit(Opcode::add, {along.index, constant(position, type)}, type);
        along.tile_axis = no_axis;
      } else if (along.tile_axis > axis) {
        --along.tile_axis;
      }
    }
    access.write_to(op);
  }

  /// Emits what `op` does at one position of `axis`.
  void emit_part(Op op, int axis, std::int64_t position) {
    const int from = *operand_axis(op, axis);
    for (Value& operand : op.operands) operand = part(operand, from, position);
    for (Value& result : op.results) result = parts_.at(result).values[position];
    for (Region& combiner : op.regions) rename_values(combiner);
    std::vector<std::int64_t>& attributes = op.attributes;
    if (is_access(op.code)) {
      move_access(op, axis, position);
    } else if (op.code == Opcode::iota && attributes[0] == axis) {
      op = {Opcode::broadcast, {constant(position, {kernel_.type(op.result()).dtype})}, op.results};
    } else if (op.code == Opcode::slice || op.code == Opcode::transpose) {
      attributes.erase(attributes.begin() + axis);
      for (std::int64_t& source : attributes) source -= op.code == Opcode::transpose && source > from ? 1 : 0;
    } else if (op.code != Opcode::dot && !attributes.empty() && attributes[0] > axis) {
      --attributes[0];
    }
    op.location = location_;
    ops_.push_back(std::move(op));
  }

  void split(const Op& op, int axis) {
    for (const Value result : op.results) new_parts(result, axis);
    for (std::int64_t position = 0; position < shape_of(op)[axis]; ++position) emit_part(op, axis, position);
    for (const Value result : op.results) join(result);
  }

  /// Puts `parts_of` each carried tile in its place, at the end of `list`. Gives the tiles that it took out.
  Values expand(Values& list, const std::vector<int>& axes, const auto& parts_of) {
    const Values carried(list.end() - std::ssize(axes), list.end());
    list.resize(list.size() - axes.size());
    Values wholes;
    for (std::size_t i = 0; i < axes.size(); ++i) {
      if (axes[i] != no_axis) wholes.push_back(carried[i]);
      const Values parts = axes[i] == no_axis ? Values{carried[i]} : parts_of(carried[i], axes[i]);
      list.insert(list.end(), parts.begin(), parts.end());
    }
    return wholes;
  }

  void expand_uses(Values& list, const std::vector<int>& axes) {
    expand(list, axes, [&](Value whole, int axis) {
      Values parts(shape_of(whole)[axis]);
      for (std::int64_t i = 0; i < std::ssize(parts); ++i) parts[i] = part(whole, axis, i);
      return parts;
    });
  }

  Values expand_definitions(Values& list, const std::vector<int>& axes) {
    return expand(list, axes, [&](Value whole, int axis) { return new_parts(whole, axis); });
  }

  void split_carried(Op& op) {
    std::vector<int> axes;
    axes.reserve(op.results.size());
    for (const Value result : op.results) axes.push_back(axes_[result.id]);
    if (op.code != Opcode::if_) expand_uses(op.operands, axes);
    for (Region& region : op.regions) rewrite(region, axes);
    const Values wholes = expand_definitions(op.results, axes);
    ops_.push_back(std::move(op));
    for (const Value whole : wholes) join(whole);
  }

  /// `axes` has one for each value that the region carries.
  void rewrite(Region& region, const std::vector<int>& axes) {
    std::vector<Op> outer = std::exchange(ops_, {});
    if (!region.arguments.empty()) {
      for (const Value whole : expand_definitions(region.arguments, axes)) join(whole);
    }
    for (Op& op : region.ops) {
      location_ = op.location;
      if (is_control_flow(op.code)) {
        split_carried(op);
      } else if (const auto planned = plans_.find(&op); planned != plans_.end()) {
        split(op, planned->second);
      } else {
        ops_.push_back(std::move(op));
      }
    }
    expand_uses(region.yields, axes);
    region.ops = std::exchange(ops_, std::move(outer));
  }

  Kernel& kernel_;
  std::vector<int> axes_;           ///< By value id: the axis along which it should be split.
  std::map<const Op*, int> plans_;  ///< The operations to split, with the axis of their result.
  bool has_spread_ = false;
  std::map<Value, Parts> parts_;
  std::vector<Op> ops_;  ///< Of the region that is being rewritten.
  Location location_;
};

}  // namespace

void split_batches(Kernel& kernel) {
  while (Splitter(kernel).run()) simplify(kernel);
}

}  // namespace tegula::ir
