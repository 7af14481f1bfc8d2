#include "lang/ir.h"

namespace tegula::ir {

// The operands are (offset, mask, data, then index, size and stride for each axis, then any `expected`), and the
// attributes are {buffer, then each axis's tile axis}.
Access Access::of(const Op& op) {
  Access access{static_cast<int>(op.attributes[0]), op.operands[0], op.operands[1], op.operands[2]};
  access.axes.reserve(op.attributes.size() - 1);
  for (std::size_t i = 1; i < op.attributes.size(); ++i) {
    const Value* axis = &op.operands[3 * i];
    access.axes.push_back({axis[0], axis[1], axis[2], static_cast<int>(op.attributes[i])});
  }
  if (op.operands.size() > 3 * op.attributes.size()) access.expected = op.operands.back();
  return access;
}

void Access::write_to(Op& op) const {
  op.operands.reserve(3 * (axes.size() + 1));
  op.operands = {offset, mask, data};
  op.attributes = {buffer};
  for (const Axis& axis : axes) {
    op.operands.insert(op.operands.end(), {axis.index, axis.size, axis.stride});
    op.attributes.push_back(axis.tile_axis);
  }
  if (expected) op.operands.push_back(*expected);
}

Value Kernel::new_value(Type type) {
  types.push_back(std::move(type));
  return {static_cast<int>(types.size()) - 1};
}

void walk(const Region& region, const std::function<void(const Op&)>& visit) {
  for (const Op& op : region.ops) {
    visit(op);
    for (const Region& inner : op.regions) walk(inner, visit);
  }
}

void walk_mutable(Region& region, const std::function<void(Op&)>& visit) {
  for (Op& op : region.ops) {
    visit(op);
    for (Region& inner : op.regions) walk_mutable(inner, visit);
  }
}

Effects effects(const Op& op) {
  Effects all = effects(op.code);
  for (const Region& region : op.regions) {
    walk(region, [&](const Op& inner) {
      const Effects own = effects(inner.code);
      all = {all.reads || own.reads, all.writes || own.writes, all.raises || own.raises,
             all.synchronises || own.synchronises};
    });
  }
  return all;
}

bool has_ordered_atomics(const Kernel& kernel) {
  bool found = false;
  walk(kernel.body, [&](const Op& op) { found |= op.atomic.order != Atomic::relaxed; });
  return found;
}

}  // namespace tegula::ir
