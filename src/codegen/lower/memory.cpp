// Loads and stores of global memory, as wide as alignment allows, and reports of failed checks.
#include <algorithm>

#include "codegen/lower/elements.h"
#include "codegen/lower/lowering.h"
#include "core/bits.h"
#include "core/extent.h"
#include "lang/contention.h"

namespace tegula::codegen {

using ir::Opcode;

namespace {

bool touches_global(const ir::Op& op) { return op.code >= Opcode::load && op.code <= Opcode::atomic; }

bool writes_global(const ir::Op& op) {
  return op.code == Opcode::store || (op.code == Opcode::atomic && op.atomic.kind != ir::Atomic::load);
}

/// Whether both store to one view, and along some axis all of the first's tile lies before the second's.
bool stores_before(const ir::Op& first, const ir::Op& second, const ir::Kernel& kernel, const Facts& facts) {
  if (first.code != Opcode::store || second.code != Opcode::store || first.attributes != second.attributes)
    return false;
  const ir::Access a = ir::Access::of(first), b = ir::Access::of(second);
  bool before = false;
  for (std::size_t i = 0; i < a.axes.size(); ++i) {
    if (a.axes[i].stride != b.axes[i].stride) return false;
    const ir::Op* sum = facts.defined_by(b.axes[i].index, Opcode::add);
    if (sum == nullptr || a.axes[i].tile_axis < 0 || sum->operands[0] != a.axes[i].index) continue;
    before |= facts.constant(sum->operands[1]) >= kernel.type(a.data).shape[a.axes[i].tile_axis];
  }
  return before && a.offset == b.offset;
}

/// Enough to change a matrix unit's lanes, a piece at a time.
constexpr std::int64_t detour_bytes = 16384;

/// `layout` with each subgroup's lanes on neighbours along `axis`, if its subgroups hold so many.
Layout with_lanes_along(Layout layout, const AxisBits& axis, int lanes) {
  const int lane_bits = exact_log2(lanes);
  const auto is_near = [&](int bit) { return axis.holds(bit) && bit < axis.first + lane_bits; };
  if (axis.count < lane_bits || layout.has_copies() ||
      std::any_of(layout.threads.begin() + lane_bits, layout.threads.end(), is_near)) {
    return layout;
  }
  for (int i = 0; i < lane_bits; ++i) layout.threads[i] = axis[i];
  return layout;
}

}  // namespace

Reg Lowering::is_below(Reg position, Reg size) {
  // Unsigned, so that one comparison also refuses a negative position.
  const Dtype dtype = itemsize(out_.dtype(size)) == 8 ? uint64 : uint32;
  return out_.compute(Opcode::less, {out_.bitcast(position, dtype), out_.bitcast(size, dtype)});
}

std::vector<Lowering::Transfer> Lowering::plan_transfers(const ir::Access& access, const ir::Type& tile,
                                                         const Layout& layout, bool inside) {
  const Regs masks = get_each(access.mask, layout);
  std::vector<Regs> indices;
  indices.reserve(access.axes.size());
  for (const ir::Access::Axis& axis : access.axes) indices.push_back(get_each(axis.index, layout));

  // A run grows while its next bit counts registers, and nothing but the position changes with it.
  Embedding run{.outer_bits = layout.bits};
  if (const auto along = facts_.contiguous_axis(access)) {
    for (int i = 0; i < exact_log2(facts_.aligned_run(access, tile.dtype)); ++i) {
      const int bit = AxisBits(tile.shape, along->tile_axis)[i];
      if (!layout.in_registers(bit)) break;
      const int flip = layout.register_of(std::int64_t{1} << bit);
      const auto is_steady = [&](const Regs& regs) {
        for (int index = 0; index < std::ssize(regs); ++index) {
          if (regs[index] != regs[index ^ flip]) return false;
        }
        return true;
      };
      if (!is_steady(masks) || !std::ranges::all_of(indices, is_steady)) break;
      run.places.push_back(bit);
    }
  }

  std::vector<Transfer> transfers;
  for (int index = 0; index < layout.register_count(); ++index) {
    const std::int64_t element = layout.element(index);
    if (run.to_inner(element) != 0) continue;
    Transfer& transfer = transfers.emplace_back(Transfer{.offset = scalar(access.offset), .guard = masks[index]});
    if (inside) transfer.guard = out_.constant(true, bool_);
    for (int i = 0; i < 1 << run.places.size(); ++i)
      transfer.registers.push_back(layout.register_of(element | run.to_outer(i)));

    Reg further = out_.constant(0, kernel_.index_dtype);  // Kept apart, so that a thread's elements share the rest.
    for (std::size_t i = 0; i < access.axes.size(); ++i) {
      const ir::Access::Axis& axis = access.axes[i];
      Reg position = indices[i][index];
      std::int64_t beyond = 0;
      if (axis.tile_axis >= 0) {
        const AxisBits bits(tile.shape, axis.tile_axis);
        position = out_.add(position, out_.cast(thread_position(layout, bits), kernel_.index_dtype));
        beyond = bits.position(element);
      }
      const Reg stride = scalar(axis.stride);
      if (!inside) {
        transfer.guard =
            out_.both(transfer.guard, is_below(out_.compute(Opcode::add, position, beyond), scalar(axis.size)));
      }
      transfer.offset = out_.add(transfer.offset, out_.compute(Opcode::multiply, {position, stride}));
      if (out_.bits(stride) == 1) {
        transfer.immediate += beyond;
      } else {
        further = out_.add(further, out_.compute(Opcode::multiply, stride, beyond));
      }
    }
    transfer.offset = out_.add(transfer.offset, further);
  }
  return transfers;
}

Reg Lowering::address_of(const Transfer& transfer, const ir::Access& access, Dtype dtype) {
  const Reg origin = out_.value({.kind = Kind::buffer_address, .immediate = access.buffer}, uint64);
  const Reg offset = out_.cast(out_.compute(Opcode::add, transfer.offset, transfer.immediate), uint64);
  return out_.add(origin, out_.compute(Opcode::multiply, offset, itemsize(dtype)));
}

void Lowering::note_accesses(const ir::Op& op) {
  for (const ir::Region& region : op.regions) {
    for (const ir::Op& inner : region.ops) note_accesses(inner);
  }
  if (!touches_global(op)) return;
  const int buffer = ir::Access::of(op).buffer;
  if (kernel_.buffers[buffer].writable) (writes_global(op) ? buffers_written_ : buffers_read_).insert(buffer);
}

void Lowering::order_all_accesses() {
  memory_.barrier(true);
  buffers_read_.clear();
  buffers_written_.clear();
}

// A block's accesses take effect in program order, although different threads may make them.
void Lowering::order_access(const ir::Op& op) {
  const int buffer = ir::Access::of(op).buffer;
  if (buffers_written_.contains(buffer) || (ir::effects(op.code).writes && buffers_read_.contains(buffer))) {
    order_all_accesses();
  }
  note_accesses(op);
}

Reg Lowering::lies_inside(const ir::Access& access, const ir::Type& tile) {
  Reg inside = scalar(access.mask);
  for (const ir::Access::Axis& axis : access.axes) {
    const Reg first = scalar(axis.index), size = scalar(axis.size);
    const Reg last = out_.compute(Opcode::add, first, axis.tile_axis < 0 ? 0 : tile.shape[axis.tile_axis] - 1);
    inside = out_.both(inside, out_.both(is_below(first, size), is_below(last, size)));
  }
  return inside;
}

Regs Lowering::load_words(const ir::Access& access, Dtype dtype, const Transfer& transfer) {
  const int bytes = static_cast<int>(transfer.registers.size()) * itemsize(dtype);
  return out_.effect({.kind = Kind::load_global,
                      .arguments = {transfer.offset, transfer.guard},
                      .immediate = transfer.immediate,
                      .format = dtype,
                      .bytes = bytes,
                      .space = access.buffer},
                     std::max(bytes / 4, 1));
}

// Threads that load a loop's tiles for themselves spend more on the guards than on the loads. Where products feed each
// other, the guards hide behind those, and a branch would be in the way.
bool Lowering::takes_two_paths(const ir::Op& load, const Layout& layout) const {
  constexpr int least_bytes = 32;  // Of each thread.
  const auto is_scalar = [&](ir::Value operand) { return type(operand).shape.empty(); };
  return std::ranges::all_of(load.operands, is_scalar) && target_.has_addresses && !target_.async_copy &&
         target_.hides_latency() && !block_.chained && scopes_.size() > 1 &&
         facts_.constant(ir::Access::of(load).data) == 0 &&
         layout.register_count() * itemsize(type(load.result()).dtype) >= least_bytes;
}

Fragment Lowering::load_by_two_paths(const ir::Op& op, const Layout& layout) {
  const ir::Access access = ir::Access::of(op);
  const ir::Type& tile = type(op.result());
  const std::vector<Transfer> transfers = plan_transfers(access, tile, layout, true);
  const int count = static_cast<int>(transfers[0].registers.size());
  const int words = std::max(count * itemsize(tile.dtype) / 4, 1);
  Regs variables(transfers.size() * words);
  for (Reg& variable : variables) variable = out_.variable(out_.constant(0, uint32));
  const auto load_all = [&](const std::vector<Transfer>& path) {
    for (auto variable = variables.begin(); const Transfer& transfer : path) {
      for (const Reg word : load_words(access, tile.dtype, transfer)) out_.assign(*variable++, word);
    }
  };
  out_.if_(
      lies_inside(access, tile), [&] { load_all(transfers); }, [&] { load_all(plan_transfers(access, tile, layout)); });
  for (Reg& variable : variables) variable = out_.read(variable);
  Fragment result{layout, Regs(layout.register_count())};
  for (std::size_t i = 0; i < transfers.size(); ++i) {
    const Regs elements = from_words(out_, std::span(variables).subspan(i * words, words), tile.dtype, count);
    for (int j = 0; j < count; ++j) result.regs[transfers[i].registers[j]] = elements[j];
  }
  return result;
}

Fragment Lowering::load(const ir::Op& op, const Layout& layout) {
  const ir::Access access = ir::Access::of(op);
  const ir::Type& tile = type(op.result());
  Fragment result{layout};
  result.regs = get_each(access.data, result.layout);
  order_access(op);
  if (takes_two_paths(op, layout)) return load_by_two_paths(op, layout);
  for (const Transfer& transfer : plan_transfers(access, tile, result.layout)) {
    const int count = static_cast<int>(transfer.registers.size());
    const Regs elements = from_words(out_, load_words(access, tile.dtype, transfer), tile.dtype, count);
    for (int i = 0; i < count; ++i) {
      Reg& reg = result.regs[transfer.registers[i]];
      reg = out_.bits(reg) == 0 ? elements[i] : out_.select(transfer.guard, elements[i], reg);
    }
  }
  return result;
}

void Lowering::lower_prefetch(const ir::Op& op) {
  const ir::Access access = ir::Access::of(op);
  const ir::Type& tile = type(op.result());
  for (const Transfer& transfer : plan_transfers(access, tile, access_layout(access, tile, facts_, block_))) {
    out_.if_(transfer.guard, [&] { out_.command(Kind::prefetch, {address_of(transfer, access, tile.dtype)}); });
  }
}

void Lowering::lower_store(const ir::Op& op) {
  const ir::Access access = ir::Access::of(op);
  const ir::Type& tile = type(access.data);
  Layout layout = layouts_[access.data.id];
  // If neighbours in memory lie in threads far apart, as after a transpose, a detour through shared memory pays.
  const auto along = facts_.contiguous_axis(access);
  const int neighbour = along ? AxisBits(tile.shape, along->tile_axis)[0] : no_bit;
  const auto holder = std::ranges::find(layout.threads, neighbour);
  const bool scattered = neighbour != no_bit && !layout.has_copies() && holder != layout.threads.end() &&
                         holder - layout.threads.begin() >= (facts_.follows_dot(access.data) ? 3 : 2);
  if (scattered || facts_.is_free(access.data)) layout = access_layout(access, tile, facts_, block_);
  Fragment data = get(access.data, layout);
  const bool misaligned = facts_.aligned_run(access, tile.dtype) == 1;
  if (!block_.instructions.empty() && facts_.follows_dot(access.data) && is_half(tile.dtype) &&
      (misaligned || (neighbour != no_bit && !layout.in_registers(neighbour)))) {
    // Results that are stored alone are still rounded in pairs. Otherwise ptxas runs their products one at a time.
    data.regs = from_words(out_, to_words(out_, data.regs, tile.dtype), tile.dtype, layout.register_count());
    // Each would touch a line of its own, so they take a detour too.
    if (misaligned && along && memory_.room() >= detour_bytes) {
      data = memory_.convert(data, with_lanes_along(layout, AxisBits(tile.shape, along->tile_axis), block_.lanes));
    }
  }
  order_access(op);
  if (!suits_bulk_store(op, layout)) return store_by_threads(op, lengthen_runs(access, data));

  const BulkStore store(tile, layout, block_.instructions.front());
  const auto [map, coordinates] = map_view(access, store.box());
  const Allocation buffers = store.take_buffers(memory_, store_buffers_);
  Reg allowed = reaches_view(access);
  for (const Reg coordinate : coordinates) allowed = out_.both(allowed, is_below(coordinate, out_.constant(INT32_MAX)));
  out_.if_(
      allowed, [&] { store.emit(out_, memory_, buffers, data, map, coordinates); },
      [&] { store_by_threads(op, data); });
}

// Nothing orders TMA's writes with the threads' accesses, so the store must be the block's only use of those
// elements, and no release may cover it.
bool Lowering::suits_bulk_store(const ir::Op& op, const Layout& layout) const {
  const ir::Access access = ir::Access::of(op);
  const ir::Type& tile = type(access.data);
  if (!target_.bulk_copy || tile.shape.size() != 2 || !facts_.suits_tensor_map(access)) return false;
  if (block_.instructions.empty() || ir::has_ordered_atomics(kernel_)) return false;
  int uses = 0;
  ir::walk(kernel_.body, [&](const ir::Op& other) {
    uses += touches_global(other) && ir::Access::of(other).buffer == access.buffer &&
            !stores_before(op, other, kernel_, facts_) && !stores_before(other, op, kernel_, facts_);
  });
  const bool outermost = std::ranges::any_of(kernel_.body.ops, [&](const ir::Op& other) { return &other == &op; });
  const BulkStore store(tile, layout, block_.instructions.front());
  return uses == 1 && outermost && facts_.aligned_run(access, tile.dtype) * itemsize(tile.dtype) == 16 &&
         store.suits() && store.has_room(memory_, store_buffers_);
}

std::pair<int, Regs> Lowering::map_view(const ir::Access& access, const ir::Type& box) {
  std::vector<int> axes;
  program_.tensor_maps.push_back(describe_view(access, box, facts_, axes));
  Regs coordinates;
  for (const int axis : axes) coordinates.push_back(scalar(access.axes[axis].index));
  return {static_cast<int>(program_.tensor_maps.size()) - 1, coordinates};
}

Reg Lowering::reaches_view(const ir::Access& access) {
  Reg inside = scalar(access.mask);
  for (const ir::Access::Axis& axis : access.axes) {
    inside = out_.both(inside, is_below(axis.tile_axis < 0 ? scalar(axis.index) : out_.constant(0), scalar(axis.size)));
  }
  return inside;
}

// A matrix unit leaves each thread pairs of 16-bit elements. Lanes trade those until each has whole vectors.
Fragment Lowering::lengthen_runs(const ir::Access& access, Fragment data) {
  const ir::Type& tile = type(access.data);
  const auto along = facts_.contiguous_axis(access);
  if (block_.instructions.empty() || !is_half(tile.dtype) || !along) return data;
  const AxisBits bits(tile.shape, along->tile_axis);
  const auto is_steady = [&](ir::Value value) { return facts_.is_steady_along(value, along->tile_axis); };
  if (!data.layout.in_registers(bits[0]) || !is_steady(access.mask) ||
      !std::ranges::all_of(access.axes, is_steady, &ir::Access::Axis::index)) {
    return data;
  }
  const int run = exact_log2(facts_.aligned_run(access, tile.dtype));
  for (int inner = 1, outer = run; inner < run; ++inner) {
    if (data.layout.in_registers(bits[inner])) continue;
    while (outer < bits.count && !data.layout.in_registers(bits[outer])) ++outer;
    const auto lane = std::ranges::find(data.layout.threads, bits[inner]) - data.layout.threads.begin();
    if (outer >= bits.count || lane >= exact_log2(target_.lanes)) break;
    data = trade_pairs(out_, data, tile.dtype, bits[0], static_cast<int>(lane), bits[outer]);
  }
  // A thread with several vectors in a row would fill half a sector with each. So it trades those with its neighbour.
  if (target_.async_copy || (itemsize(tile.dtype) << run) != 16 || facts_.follows_dot(access.data)) return data;
  if (block_.lanes > 1 && run < bits.count && data.layout.in_registers(bits[run]) && bits.holds(data.layout.threads[0]))
    return trade_pairs(out_, data, tile.dtype, bits[0], 0, bits[run]);
  return data;
}

void Lowering::store_by_threads(const ir::Op& op, const Fragment& data) {
  const ir::Access access = ir::Access::of(op);
  const ir::Type& tile = type(access.data);
  const Reg owner = is_owner(out_, data.layout);
  for (const Transfer& transfer : plan_transfers(access, tile, data.layout)) {
    Regs elements;
    for (const int index : transfer.registers) elements.push_back(data.regs[index]);
    Regs arguments = to_words(out_, elements, tile.dtype);
    arguments.insert(arguments.begin(), {transfer.offset, out_.both(transfer.guard, owner)});
    out_.effect({.kind = Kind::store_global,
                 .arguments = arguments,
                 .immediate = transfer.immediate,
                 .format = tile.dtype,
                 .bytes = static_cast<int>(elements.size()) * itemsize(tile.dtype),
                 .space = access.buffer,
                 .contended = op.text == ir::contended_text});
  }
}

void Lowering::lower_check(const ir::Op& op) {
  const Fragment holds = get(op.operands[0]);
  Reg all = out_.constant(true, bool_);
  for (const Reg reg : holds.regs) all = out_.both(all, reg);
  std::vector<Regs> values;
  for (const ir::Value value : std::span(op.operands).subspan(1)) values.push_back(get_each(value, holds.layout));

  out_.if_(out_.compute(Opcode::bit_not, {all}), [&] {
    Regs shown(2, out_.constant(0, int64));
    for (std::size_t i = 0; i < values.size(); ++i) {
      Reg failing = values[i].back();
      for (std::size_t index = holds.regs.size() - 1; index-- > 0;)
        failing = out_.select(holds.regs[index], failing, values[i][index]);
      shown[i] = out_.cast(failing, int64);
    }
    out_.effect(
        {.kind = Kind::raise, .arguments = to_words(out_, shown, int64), .immediate = std::ssize(program_.checks)});
  });
  program_.checks.push_back(op.text);
}

}  // namespace tegula::codegen
