// The table goes to shared memory, where threads combine their values into it atomically.
#include "codegen/lower/elements.h"
#include "codegen/lower/lowering.h"
#include "core/text.h"

namespace tegula::codegen {
namespace {

using ir::Opcode;

/// One element of shared memory.
struct Cell {
  Reg address;
  std::int64_t immediate = 0;
  SharedSpace space = vectors;
};

Reg atomic(Emitter& out, const Cell& cell, ir::Atomic::Kind kind, Regs values) {
  const Dtype dtype = out.dtype(values[0]);
  values.insert(values.begin(), cell.address);
  return out.effect({.kind = Kind::atomic_shared,
                     .arguments = std::move(values),
                     .immediate = cell.immediate,
                     .space = cell.space,
                     .atomic = kind},
                    1, dtype)[0];
}

void combine_by_swaps(Emitter& out, const Cell& cell, Opcode combination, Reg value) {
  const Dtype dtype = out.dtype(value);
  const Dtype bits = itemsize(dtype) == 8 ? uint64 : uint32;
  const Regs first = out.effect({.kind = Kind::load_shared,
                                 .arguments = {cell.address},
                                 .immediate = cell.immediate,
                                 .bytes = itemsize(dtype),
                                 .space = cell.space,
                                 .contended = true},
                                itemsize(dtype) / 4);
  const Reg seen = out.variable(from_words(out, first, bits, 1)[0]);
  out.loop([&] {
    const Reg expected = out.read(seen);
    const Reg wanted = out.bitcast(out.compute(combination, {out.bitcast(expected, dtype), value}), bits);
    const Reg found = atomic(out, cell, ir::Atomic::cas, {wanted, expected});
    out.break_unless(out.compute(Opcode::not_equal, {found, expected}));
    out.assign(seen, found);
  });
}

}  // namespace

void Lowering::lower_scatter(const ir::Op& op) {
  const auto& [dtype, shape] = type(op.result());
  if (!target_.int64_atomics && itemsize(dtype) == 8) {
    fail(ErrorCode::unsupported, ir::to_string(op.location), "kernel '", kernel_.name, "' scatters into a tile of ",
         dtype, ", and this device's atomics have only 32 bits");
  }
  const auto axis = static_cast<int>(op.attributes[0]);
  const auto combination = static_cast<Opcode>(op.attributes[1]);
  Fragment table = get(op.operands[0], layouts_[op.result().id]);
  const Fragment positions = get(op.operands[1]);
  const Fragment values = get(op.operands[2], positions.layout);

  const Arrangement arrangement = Arrangement::row_major(dtype, table.layout.bits);
  const SharedTile tile{arrangement,
                        memory_.allocate(arrangement.bytes(), target_.typed_shared_memory ? words : vectors),
                        out_.constant(0)};
  // WGSL cannot pass a uniform value through atomic words, so the other space must have an element to lend.
  if (target_.typed_shared_memory) memory_.release(memory_.allocate(1));
  memory_.before_write(tile.allocation);
  out_.if_(is_owner(out_, table.layout), [&] { memory_.write(tile, table); });
  memory_.barrier();

  const AxisBits along(shape, axis);
  const SharedTile rest = tile.without(along, AxisBits(type(op.operands[1]).shape, axis).count);
  for (int index = 0; index < positions.layout.register_count(); ++index) {
    const Reg position = positions.regs[index];
    const auto [own, constant] = memory_.address(rest, positions.layout, positions.layout.element(index));
    const Cell cell{out_.add(own, out_.compute(Opcode::multiply, position, itemsize(dtype) << along.first)), constant,
                    tile.allocation.space};
    out_.if_(out_.both(is_below(position, out_.constant(shape[axis])), is_owner(out_, positions.layout)), [&] {
      const Reg value = values.regs[index];
      if (combination != Opcode::add || (is_floating(dtype) && !target_.float_atomics))
        return combine_by_swaps(out_, cell, combination, value);
      atomic(out_, cell, ir::Atomic::add,
             {is_floating(dtype) ? value : out_.bitcast(value, itemsize(dtype) == 8 ? uint64 : uint32)});
    });
  }
  memory_.barrier();

  memory_.before_read({tile.allocation});
  SharedMemory::Reader reader(memory_, tile, table.layout);
  for (int index = 0; index < table.layout.register_count(); ++index)
    table.regs[index] = reader.at(table.layout.element(index));
  memory_.release(tile.allocation);
  set(op.result(), std::move(table));
}

}  // namespace tegula::codegen
