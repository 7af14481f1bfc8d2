// A gather puts its table in shared memory, where any thread can read any element. Gathers that stand together share
// one barrier, and those of one table share its memory.
#include <algorithm>

#include "codegen/lower/elements.h"
#include "codegen/lower/lowering.h"
#include "core/extent.h"

namespace tegula::codegen {
namespace {

using ir::Opcode;
using ir::Value;

/// Tables lie in row-major order, which a reshape keeps.
Value table_of(const Facts& facts, const ir::Op& gather) {
  const ir::Op* reshape = facts.defined_by(gather.operands[0], Opcode::reshape);
  return reshape == nullptr ? gather.operands[0] : reshape->operands[0];
}

/// Whether `value` is made of constants and positions alone. `seen` are those that are known to be.
bool is_constant(const Facts& facts, Value value, std::set<Value>& seen) {
  const ir::Op* op = facts.definition(value);
  if (op == nullptr) return false;
  if (op->code == Opcode::constant || op->code == Opcode::iota || !seen.insert(value).second) return true;
  return (ir::is_elementwise(op->code) || is_view(op->code)) &&
         std::ranges::all_of(op->operands, [&](Value operand) { return is_constant(facts, operand, seen); });
}

/// Memory has no bools, and a byte is no less trouble than a word.
Dtype stored_dtype(Dtype dtype) { return dtype == bool_ ? uint32 : register_dtype(dtype); }

Fragment cast(Emitter& out, Fragment fragment, Dtype to) {
  for (Reg& reg : fragment.regs) reg = compute_element(out, Opcode::cast, out.dtype(reg), to, {reg});
  return fragment;
}

Fragment look_up(Emitter& out, SharedMemory& memory, const ir::Kernel& kernel, const ir::Op& gather, SharedTile table,
                 const Fragment& positions) {
  const auto axis = static_cast<int>(gather.attributes[0]);
  const Shape& shape = kernel.type(gather.operands[0]).shape;
  const Dtype dtype = table.arrangement.dtype;
  const AxisBits along(shape, axis);
  table = table.without(along, AxisBits(kernel.type(gather.result()).shape, axis).count);

  Fragment gathered{positions.layout};
  for (int index = 0; index < positions.layout.register_count(); ++index) {
    const Reg position =
        out.compute(Opcode::minimum, out.compute(Opcode::maximum, positions.regs[index], 0), shape[axis] - 1);
    const auto [own, constant] = memory.address(table, positions.layout, positions.layout.element(index));
    const Reg at = out.add(own, out.compute(Opcode::multiply, position, itemsize(dtype) << along.first));
    const Regs loaded = out.effect({.kind = Kind::load_shared,
                                    .arguments = {at},
                                    .immediate = constant,
                                    .bytes = itemsize(dtype),
                                    .space = table.allocation.space},
                                   itemsize(dtype) / 4);
    gathered.regs.push_back(from_words(out, loaded, dtype, 1)[0]);
  }
  return cast(out, gathered, register_dtype(kernel.type(gather.result()).dtype));
}

}  // namespace

void Lowering::lower_with_operands(Value value) {
  if (scopes_.back().contains(value)) return;
  const ir::Op& op = *facts_.definition(value);
  for (const Value operand : op.operands) lower_with_operands(operand);
  lower(op);
  scopes_.back().try_emplace(value);
}

SharedTile Lowering::put_table(const Fragment& table) {
  return memory_.put(table, Arrangement::row_major(out_.dtype(table.regs[0]), table.layout.bits));
}

void Lowering::put_constant_tables() {
  constexpr std::int64_t most_elements = 256;
  std::vector<Allocation> allocations;
  scopes_.assign(1, {});
  ir::walk(kernel_.body, [&](const ir::Op& loop) {
    if (!is_loop(loop.code)) return;
    for (const ir::Op& op : loop.regions.back().ops) {
      if (op.code != Opcode::gather) continue;
      const Value table = table_of(facts_, op);
      std::set<Value> seen;
      if (constant_tables_.contains(table) || element_count(type(table).shape) > most_elements ||
          !is_constant(facts_, table, seen)) {
        continue;
      }
      lower_with_operands(table);
      constant_tables_[table] = put_table(cast(out_, get(table), stored_dtype(type(table).dtype)));
      allocations.push_back(constant_tables_[table].allocation);
    }
  });
  memory_.before_read(allocations);
}

std::vector<const ir::Op*> Lowering::gathers_together(std::span<const ir::Op> ops) const {
  std::vector<const ir::Op*> gathers;
  std::set<Value> tables;
  std::set<Value> awaited;  // What cannot be had before the barrier.
  // Typed memory cannot lend one space to the other, so much of the room is left alone.
  std::int64_t room = memory_.room() / 2;
  for (const ir::Op& op : ops) {
    const bool waits = std::ranges::any_of(op.operands, [&](Value operand) { return awaited.contains(operand); });
    if (op.code == Opcode::gather && !waits) {
      const ir::Type& table = type(op.operands[0]);
      if (tables.insert(table_of(facts_, op)).second)
        room -= element_count(table.shape) * itemsize(stored_dtype(table.dtype));
      if (room < 0 && !gathers.empty() && tables.size() > 1) break;
      gathers.push_back(&op);
    } else if (!is_lazy(op)) {
      break;
    }
    if (waits || op.code == Opcode::gather) awaited.insert(op.result());
  }
  return gathers;
}

void Lowering::lower_gathers(std::span<const ir::Op> ops) {
  if (scopes_.back().contains(ops.front().result())) return;
  const std::vector<const ir::Op*> gathers = gathers_together(ops);
  // These may go through shared memory themselves, so they come first.
  std::map<Value, Fragment> sources;
  std::vector<Fragment> positions;
  for (const ir::Op* gather : gathers) {
    check_registers(*gather);
    const Value table = table_of(facts_, *gather);
    if (!constant_tables_.contains(table)) sources[table] = cast(out_, get(table), stored_dtype(type(table).dtype));
    positions.push_back(get(gather->operands[1], layouts_[gather->result().id]));
  }

  std::map<Value, SharedTile> tables = constant_tables_;
  std::vector<Allocation> allocations;
  for (const auto& [table, source] : sources) {
    tables[table] = put_table(source);
    allocations.push_back(tables[table].allocation);
  }
  memory_.before_read(allocations);
  for (std::size_t i = 0; i < gathers.size(); ++i) {
    const ir::Op& gather = *gathers[i];
    set(gather.result(), look_up(out_, memory_, kernel_, gather, tables[table_of(facts_, gather)], positions[i]));
  }
  for (const Allocation& allocation : allocations) memory_.release(allocation);
}

}  // namespace tegula::codegen
