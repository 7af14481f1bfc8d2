#include "lang/contention.h"

#include <algorithm>
#include <map>

namespace tegula::ir {
namespace {

class Ownership {
 public:
  explicit Ownership(const Kernel& kernel) : kernel_(kernel), definitions_(kernel.types.size()) {
    walk(kernel.body, [&](const Op& op) {
      for (const Value result : op.results) definitions_[result.id] = &op;
      if (op.code == Opcode::store) stores_[Access::of(op).buffer].push_back(Access::of(op));
    });
  }

  /// Whether every element of `buffer` is stored by one block, and by one thread of it at a time.
  bool is_exclusive(int buffer) const {
    const std::vector<Access>& stores = stores_.at(buffer);
    const auto is_rectangle = [&](const Access& store) {
      const auto spanned = std::ranges::count_if(store.axes, [](const auto& axis) { return axis.tile_axis >= 0; });
      return constant(store.offset) == 0 && spanned == std::ssize(kernel_.type(store.data).shape);
    };
    for (int grid_axis = 0; grid_axis < kernel_.grid_rank; ++grid_axis) {
      if (!is_divided(stores, grid_axis)) return false;
    }
    return std::ranges::all_of(stores, is_rectangle);
  }

 private:
  const Op* defined_by(Value value, Opcode code) const {
    const Op* op = definitions_[value.id];
    return op != nullptr && op->code == code ? op : nullptr;
  }

  std::optional<std::int64_t> constant(Value value) const {
    const Op* op = defined_by(value, Opcode::constant);
    return op != nullptr ? std::optional(op->attributes[0]) : std::nullopt;
  }

  /// The `n` for which `index` is `block_id(grid_axis) * n`, or 0.
  std::int64_t pitch(Value index, int grid_axis) const {
    if (const Op* id = defined_by(index, Opcode::block_id)) return id->attributes[0] == grid_axis ? 1 : 0;
    const Op* product = defined_by(index, Opcode::multiply);
    if (product == nullptr || defined_by(product->operands[0], Opcode::block_id) == nullptr) return 0;
    return pitch(product->operands[0], grid_axis) * constant(product->operands[1]).value_or(0);
  }

  /// Whether blocks that differ along `grid_axis` keep to different positions on some axis of the array.
  bool is_divided(const std::vector<Access>& stores, int grid_axis) const {
    return std::ranges::any_of(stores.front().axes, [&](const Access::Axis& divided) {
      const std::size_t place = &divided - stores.front().axes.data();
      return std::ranges::all_of(stores, [&](const Access& store) {
        const auto& [index, size, stride, tile_axis] = store.axes[place];
        const Type& tile = kernel_.type(store.data);
        return index == divided.index && stride == divided.stride &&
               tile.dtype == kernel_.type(stores.front().data).dtype &&
               pitch(index, grid_axis) >= (tile_axis < 0 ? 1 : tile.shape[tile_axis]);
      });
    });
  }

  const Kernel& kernel_;
  std::vector<const Op*> definitions_;         // By value id.
  std::map<int, std::vector<Access>> stores_;  // By buffer.
};

}  // namespace

void mark_contended_stores(Kernel& kernel) {
  const Ownership ownership(kernel);
  walk_mutable(kernel.body, [&](Op& op) {
    if (op.code != Opcode::store || itemsize(kernel.type(Access::of(op).data).dtype) == 4) return;
    if (!ownership.is_exclusive(Access::of(op).buffer)) op.text = contended_text;
  });
}

}  // namespace tegula::ir
