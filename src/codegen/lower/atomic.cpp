// Atomics on global memory: which thread performs each, and the barriers that extend an order to the whole block.
#include <algorithm>

#include "codegen/concurrency.h"
#include "codegen/lower/atomic_unit.h"
#include "codegen/lower/elements.h"
#include "codegen/lower/lowering.h"
#include "core/extent.h"

namespace tegula::codegen {
namespace {

using ir::Atomic;
using ir::Opcode;

/// Sees also through arithmetic, such as that of the mask which padding adds.
bool is_steady_along(const Facts& facts, ir::Value value, int axis) {
  if (facts.is_steady_along(value, axis)) return true;
  const ir::Op* op = facts.definition(value);
  if (op != nullptr && op->code == Opcode::iota) return op->attributes[0] != axis;
  return op != nullptr && ir::is_elementwise(op->code) &&
         std::ranges::all_of(op->operands, [&](ir::Value operand) { return is_steady_along(facts, operand, axis); });
}

/// Neighbours that one instruction can take.
struct Run {
  AtomicUnit::Place place;
  Reg guard;
  std::vector<int> registers;
};

/// One thread's elements of an atomic.
class Share {
 public:
  Share(Emitter& out, const AtomicUnit& unit, Regs values, Regs expected, bool keeps_previous)
      : out_(out),
        unit_(unit),
        values_(std::move(values)),
        expected_(std::move(expected)),
        keeps_previous_(keeps_previous),
        previous_(values_.size()) {
    for (Reg& reg : previous_) reg = out.variable(out.constant(0, unit.bits_dtype()));
  }

  void perform(const Run& run) {
    out_.if_(run.guard, [&] { perform_unguarded(run); });
  }

  /// As one vector of `bytes`, if the parts turn out to make an aligned one.
  void perform_joined(std::span<const Run> parts, std::int64_t bytes) {
    const Reg start = unit_.address(parts[0].place);
    Run whole{parts[0].place, out_.compute(Opcode::equal, out_.compute(Opcode::bit_and, start, bytes - 1), 0)};
    for (const auto& [place, guard, registers] : parts) {
      const Reg own_start = unit_.address({place.offset, place.immediate - std::ssize(whole.registers)});
      whole.guard = out_.both(whole.guard, out_.both(guard, out_.compute(Opcode::equal, {own_start, start})));
      whole.registers.insert(whole.registers.end(), registers.begin(), registers.end());
    }
    const auto apart = [&] {
      for (const Run& part : parts) perform(part);
    };
    out_.if_(whole.guard, [&] { perform_unguarded(whole); }, apart);
  }

  /// Single elements, in a loop: a GPU in software takes long to compile each atomic.
  void perform_in_turn(std::span<const Run> runs) {
    const Reg turn = out_.variable(out_.constant(0));
    out_.loop([&] {
      const Reg now = out_.read(turn);
      out_.break_unless(out_.compute(Opcode::less, now, runs.size()));
      const auto is_turn_of = [&](const Run& run) { return out_.compute(Opcode::equal, now, &run - runs.data()); };
      const auto pick = [&](const std::function<Reg(const Run&)>& field) {
        Reg picked = field(runs[0]);
        for (const Run& run : runs) picked = out_.select(is_turn_of(run), field(run), picked);
        return picked;
      };
      out_.if_(pick(&Run::guard), [&] {
        const Reg offset =
            pick([&](const Run& run) { return out_.compute(Opcode::add, run.place.offset, run.place.immediate); });
        const Reg value = pick([&](const Run& run) { return values_[run.registers[0]]; });
        const Regs old =
            unit_.perform({offset}, {&value, 1}, pick([&](const Run& run) { return expected_[run.registers[0]]; }));
        for (const Run& run : keeps_previous_ ? runs : runs.first(0)) {
          const Reg kept = previous_[run.registers[0]];
          out_.assign(kept, out_.select(is_turn_of(run), old[0], out_.read(kept)));
        }
      });
      out_.assign(turn, out_.compute(Opcode::add, now, 1));
    });
  }

  Regs previous_bits() const {
    Regs bits = previous_;
    for (Reg& reg : bits) reg = out_.read(reg);
    return bits;
  }

 private:
  void perform_unguarded(const Run& run) {
    Regs elements;
    for (const int index : run.registers) elements.push_back(values_[index]);
    const Regs old = unit_.perform(run.place, elements, expected_[run.registers[0]]);
    for (std::size_t i = 0; keeps_previous_ && i < old.size(); ++i) out_.assign(previous_[run.registers[i]], old[i]);
  }

  Emitter& out_;
  const AtomicUnit& unit_;
  Regs values_, expected_;
  bool keeps_previous_;
  Regs previous_;  // Variables.
};

}  // namespace

void Lowering::lower_atomic(const ir::Op& op) {
  const Atomic atomic = op.atomic;
  if (suits_bulk_add(op)) return add_in_bulk(op);

  // One thread's release covers what the others did before a barrier, and its acquire what they do after one.
  if (atomic.releases() || atomic.order == Atomic::seq_cst) order_all_accesses();
  if (!only_accumulates(kernel_, facts_, ir::Access::of(op).buffer)) order_access(op);
  const Fragment previous = atomic_by_threads(op);
  if (atomic.acquires() || atomic.order == Atomic::seq_cst) order_all_accesses();
  set(op.result(), previous);
}

Layout Lowering::atomic_layout(const ir::Op& op, std::int64_t fewest, std::int64_t most) const {
  const auto& [dtype, shape] = type(op.result());
  const Layout& assigned = layouts_[op.result().id];
  // Pairs and fours that were asked for must lie in one thread, even where their alignment is unknown.
  for (int bit = 0; bit < exact_log2(fewest); ++bit) {
    if (!assigned.in_registers(bit))
      return Layout::blocked(shape, static_cast<int>(shape.size()) - 1, fewest, block_.threads);
  }
  // What one instruction cannot take should lie in the next thread, whose atomic then shares the transaction. That
  // repays a detour through shared memory several times over.
  const auto along = facts_.contiguous_axis(ir::Access::of(op));
  const std::int64_t spare = target_.local_bytes - memory_.peak(vectors) - memory_.peak(words);
  const bool spreads = along && assigned.in_registers(AxisBits(shape, along->tile_axis)[exact_log2(most)]) &&
                       target_.hides_latency() && element_count(shape) * itemsize(register_dtype(dtype)) <= spare / 2;
  return spreads ? Layout::blocked(shape, along->tile_axis, most, block_.threads) : assigned;
}

Fragment Lowering::atomic_by_threads(const ir::Op& op) {
  using Watch = AtomicUnit::Watch;
  const ir::Access access = ir::Access::of(op);
  const ir::Type& tile = type(op.result());
  const bool used = facts_.uses(op.result()) > 0;
  const Watch otherwise = only_accumulates(kernel_, facts_, access.buffer) ? Watch::nothing : Watch::memory;
  const AtomicUnit unit(out_, target_, op.atomic, tile.dtype, access.buffer, used ? Watch::previous : otherwise);

  const auto along = facts_.contiguous_axis(access);
  const int last = static_cast<int>(tile.shape.size()) - 1;
  const bool by_rows = last >= 0 && (!along || along->tile_axis == last);
  const auto asked = by_rows ? std::min<std::int64_t>({op.atomic.width, unit.widest(), tile.shape[last]}) : 1;
  const Layout layout = atomic_layout(op, asked, unit.widest());

  const Regs values = get(access.data, layout).regs;
  Share share(out_, unit, values, access.expected ? get(*access.expected, layout).regs : values, used);
  std::vector<Run> runs;
  const Reg owner = is_owner(out_, layout);
  for (const Transfer& transfer : plan_transfers(access, tile, layout)) {
    const int count = std::min(static_cast<int>(transfer.registers.size()), unit.widest());
    for (int first = 0; first < std::ssize(transfer.registers); first += count) {
      const auto registers = transfer.registers.begin() + first;
      runs.push_back({{transfer.offset, transfer.immediate + first},
                      out_.both(transfer.guard, owner),
                      {registers, registers + count}});
    }
  }
  const std::size_t parts = std::max<std::size_t>(asked / runs[0].registers.size(), 1);
  const bool in_turn = !target_.hides_latency();
  const std::size_t batch = std::min<std::size_t>(in_turn ? 16 : parts, runs.size());
  for (std::size_t first = 0; first < runs.size(); first += batch) {
    const std::span<const Run> some = std::span(runs).subspan(first, batch);
    if (batch == 1) {
      share.perform(some[0]);
    } else if (in_turn) {
      share.perform_in_turn(some);
    } else {
      share.perform_joined(some, asked * itemsize(tile.dtype));
    }
  }

  Fragment previous{layout, share.previous_bits()};
  if (used) previous = share_with_copies(previous);
  for (Reg& reg : previous.regs) reg = unit.from_bits(reg);
  return previous;
}

Fragment Lowering::share_with_copies(const Fragment& owned) {
  if (!owned.layout.has_copies()) return owned;
  const SharedTile tile = memory_.put(owned, Arrangement::row_major(out_.dtype(owned.regs[0]), owned.layout.bits));
  memory_.before_read({tile.allocation});
  SharedMemory::Reader reader(memory_, tile, owned.layout);
  Fragment shared{owned.layout};
  for (int index = 0; index < owned.layout.register_count(); ++index)
    shared.regs.push_back(reader.at(owned.layout.element(index)));
  memory_.release(tile.allocation);
  return shared;
}

// TMA adds whole aligned rows and tells nothing back, and nothing orders it with the threads' accesses.
bool Lowering::suits_bulk_add(const ir::Op& op) const {
  const ir::Access access = ir::Access::of(op);
  const auto& [dtype, shape] = type(op.result());
  const auto along = facts_.contiguous_axis(access);
  if (!op.atomic.bulk || !target_.bulk_copy || !along || along->tile_axis + 1 != std::ssize(shape)) return false;
  const auto is_steady = [&](ir::Value value) { return is_steady_along(facts_, value, along->tile_axis); };
  return std::min(facts_.aligned_run(access, dtype), shape.back()) * itemsize(dtype) == 16 && is_steady(access.mask) &&
         std::ranges::all_of(access.axes, is_steady, &ir::Access::Axis::index) &&
         only_accumulates(kernel_, facts_, access.buffer) && !ir::has_ordered_atomics(kernel_) &&
         memory_.can_reserve(element_count(shape) * itemsize(dtype));
}

void Lowering::add_in_bulk(const ir::Op& op) {
  ir::Access access = ir::Access::of(op);
  const ir::Type& tile = type(op.result());
  const int last = static_cast<int>(tile.shape.size()) - 1;
  const std::int64_t columns = tile.shape[last];

  // A thread sends a row, cut to the view.
  const auto along = std::ranges::find(access.axes, last, &ir::Access::Axis::tile_axis);
  const Reg start = scalar(along->index);
  const Reg begin = out_.compute(Opcode::maximum, start, 0);
  const Reg end = out_.compute(Opcode::minimum, {out_.compute(Opcode::add, start, columns), scalar(along->size)});
  const auto bytes_between = [&](Reg from, Reg to) {
    return out_.compute(Opcode::multiply, out_.cast(out_.compute(Opcode::subtract, {to, from}), int32),
                        itemsize(tile.dtype));
  };
  access.axes.erase(along);
  const Layout rows = Layout::blocked(tile.shape, last, columns, block_.threads);
  const std::vector<Transfer> transfers = plan_transfers(access, tile, rows);

  const Fragment data = get(access.data, layouts_[op.result().id]);
  SharedTile staged = memory_.put(data, Arrangement::row_major(tile.dtype, rows.bits));
  out_.command(Kind::async_fence);
  memory_.before_read({staged.allocation});
  staged.slot = bytes_between(start, begin);

  const AtomicUnit unit(out_, target_, op.atomic, tile.dtype, access.buffer, AtomicUnit::Watch::nothing);
  const Reg sends = out_.both(is_owner(out_, rows), out_.compute(Opcode::less, {begin, end}));
  for (const Transfer& transfer : transfers) {
    const std::int64_t element = rows.element(transfer.registers[0]);
    if (element % columns != 0) continue;
    out_.if_(out_.both(transfer.guard, sends), [&] {
      const Regs arguments = {unit.address({out_.add(transfer.offset, begin), transfer.immediate}),
                              memory_.pointer(staged, rows, element), bytes_between(begin, end)};
      out_.effect({.kind = Kind::bulk_add, .arguments = arguments, .format = tile.dtype});
    });
  }
  out_.command(Kind::bulk_commit);
  out_.command(Kind::bulk_wait);
  memory_.release(staged.allocation);
}

}  // namespace tegula::codegen
