#include "codegen/lower/bulk_copy.h"

#include <algorithm>
#include <bit>

#include "core/extent.h"

namespace tegula::codegen {
namespace {

using ir::Opcode;

constexpr std::int64_t barrier_bytes = 8;
constexpr int lane_bits = std::countr_zero(unsigned{warp_threads});

LaunchValue launch_value(ir::Value value, const Facts& facts) {
  if (const auto constant = facts.constant(value)) return {.constant = *constant};
  return {.parameter = static_cast<int>(facts.definition(value)->attributes[0])};
}

Regs with_tensor(Emitter& out, Regs arguments, int map, const Regs& coordinates) {
  arguments.push_back(out.value({.kind = Kind::tensor_map_address, .immediate = map}, uint64));
  arguments.insert(arguments.end(), coordinates.begin(), coordinates.end());
  return arguments;
}

Reg lane_of(Emitter& out) { return out.compute(Opcode::bit_and, out.thread_index(), warp_threads - 1); }

Reg leads_warp(Emitter& out) { return out.compute(Opcode::equal, lane_of(out), 0); }

}  // namespace

BulkRing::BulkRing(Emitter& out, SharedMemory& memory, const Ring& ring, Allocation tiles)
    : out_(out),
      memory_(memory),
      ring_(ring),
      tiles_(tiles),
      barriers_(memory.allocate(2 * barrier_bytes * ring.slots)),
      count_(out.variable(out.constant(0, uint32))) {}

void BulkRing::initialise(int consumer_warps) const {
  const int fillers = ring_.means == Ring::producer_copies ? producer_threads : 1;
  for (int i = 0; i < 2 * ring_.slots; ++i) {
    const Reg barrier = memory_.pointer(out_.constant(0), barriers_.begin + i * barrier_bytes);
    out_.command(Kind::mbarrier_init, {barrier}, i < ring_.slots ? fillers : consumer_warps * ring_.cluster);
  }
}

BulkRing::Turn BulkRing::next_turn() const {
  const Reg count = out_.read(count_);
  const Reg next = out_.compute(Opcode::add, count, 1);
  out_.assign(count_, out_.compute(Opcode::remainder, next, 2 * ring_.slots));
  const Reg slot = out_.bitcast(out_.compute(Opcode::remainder, count, ring_.slots), int32);
  const Reg full = memory_.pointer(out_.compute(Opcode::multiply, slot, barrier_bytes), barriers_.begin);
  return {.offset = out_.compute(Opcode::multiply, slot, (tiles_.end - tiles_.begin) / ring_.slots),
          .full = full,
          .empty = out_.compute(Opcode::add, full, barrier_bytes * ring_.slots),
          .phase = out_.compute(Opcode::divide, count, ring_.slots)};
}

BulkRing::Turn BulkRing::next_empty_slot() const {
  const Turn turn = next_turn();
  // A fresh barrier counts as having ended the phase before its first, so the first round does not wait.
  out_.command(Kind::mbarrier_wait, {turn.empty, out_.compute(Opcode::bit_xor, turn.phase, 1)});
  return turn;
}

void BulkRing::fill(int map, Regs coordinates, int parts) const {
  const Turn turn = next_empty_slot();
  const Arrangement arrangement = Arrangement::panels(ring_.type);
  out_.command(Kind::mbarrier_expect, {turn.full}, arrangement.bytes());

  const Reg part = out_.compute(Opcode::bit_and, out_.value({Kind::block_index}, int32), parts - 1);
  const Reg row = out_.compute(Opcode::multiply, part, ring_.type.shape[0] / parts);
  const std::int64_t row_bytes = Arrangement::panel_columns(ring_.type) * itemsize(ring_.type.dtype);
  const Reg start = out_.add(turn.offset, out_.compute(Opcode::multiply, row, row_bytes));
  coordinates[1] = out_.add(coordinates[1], row);
  const Reg first = coordinates[0];
  for (std::int64_t column = 0; column < ring_.type.shape[1]; column += Arrangement::panel_columns(ring_.type)) {
    coordinates[0] = out_.compute(Opcode::add, first, column);
    const Reg panel = memory_.pointer(start, tiles_.begin + arrangement.offset(column));
    const Regs arguments = with_tensor(out_, {panel, turn.full}, map, coordinates);
    parts > 1 ? out_.command(Kind::bulk_multicast, arguments, parts) : out_.command(Kind::bulk_load, arguments);
  }
}

void BulkRing::drain() const {
  for (int slot = 0; slot < ring_.slots; ++slot) next_empty_slot();
}

void BulkRing::gather(const std::function<void(Reg)>& start_copies) const {
  const Turn turn = next_empty_slot();
  start_copies(turn.offset);
  // Each thread arrives once its copies have, without waiting for them.
  out_.command(Kind::copy_arrive, {turn.full});
}

BulkRing::Slot BulkRing::take() const {
  const Turn turn = next_turn();
  out_.command(Kind::mbarrier_wait, {turn.full, turn.phase});
  if (ring_.means == Ring::producer_copies) memory_.publish();
  return {turn.offset, turn.empty};
}

void BulkRing::give_back(Reg empty) const {
  if (ring_.read_by_threads) {
    // One lane arrives for the reads of all, which TMA must not overtake.
    if (ring_.means == Ring::tma) out_.command(Kind::async_fence);
    out_.command(Kind::subgroup_barrier);
  }
  if (ring_.cluster == 1)
    return out_.command(Kind::mbarrier_arrive, {out_.select(leads_warp(out_), empty, out_.constant(0))});
  // Any block of the cluster may fill the slot next, so a lane tells each.
  const Reg lane = lane_of(out_);
  const Reg tells = out_.compute(Opcode::less, lane, ring_.cluster);
  out_.command(Kind::cluster_arrive, {out_.select(tells, empty, out_.constant(0)), lane});
}

TensorMap describe_view(const ir::Access& access, const ir::Type& box, const Facts& facts, std::vector<int>& axes) {
  Shape extents = box.shape;
  extents.back() = Arrangement::panel_columns(box);
  TensorMap map{.buffer = access.buffer,
                .dtype = box.dtype,
                .swizzle_bytes = is_plain_row(box) ? 16 : static_cast<int>(extents.back()) * itemsize(box.dtype)};
  for (int tile_axis = static_cast<int>(extents.size()) - 1; tile_axis >= -1; --tile_axis) {
    const int extent = tile_axis < 0 ? 1 : static_cast<int>(extents[tile_axis]);
    for (int i = static_cast<int>(access.axes.size()) - 1; i >= 0; --i) {
      const ir::Access::Axis& axis = access.axes[i];
      if (axis.tile_axis != tile_axis || facts.constant(axis.stride) == 0) continue;
      map.axes.push_back({launch_value(axis.size, facts), launch_value(axis.stride, facts), extent});
      axes.push_back(i);
    }
  }
  return map;
}

BulkStore::BulkStore(const ir::Type& tile, const Layout& layout, const MatrixInstruction& mma)
    : shape_(tile.shape), layout_(layout), mma_(mma), box_{tile.dtype, {mma.m, Arrangement::panel_columns(tile)}} {}

bool BulkStore::suits() const {
  const AxisBits rows(shape_, 0);
  const std::vector<int> lanes = thread_bits(mma_.c, shape_);
  const auto warps = layout_.threads.begin() + std::ssize(lanes);
  return itemsize(box_.dtype) >= 2 && std::min(shape_[0], shape_[1]) >= side_of(mma_) &&
         std::equal(lanes.begin(), lanes.end(), layout_.threads.begin()) &&
         std::all_of(warps, layout_.threads.end(),
                     [&](int bit) { return bit >= rows[exact_log2(mma_.m)] && rows.holds(bit); });
}

std::int64_t BulkStore::buffer_bytes() const {
  return 2 * Arrangement::panels(box_).bytes() << (layout_.threads.size() - lane_bits);
}

bool BulkStore::has_room(const SharedMemory& memory, const Buffers& buffers) const {
  return buffers.contains(buffer_bytes()) || memory.can_reserve(buffer_bytes());
}

Allocation BulkStore::take_buffers(SharedMemory& memory, Buffers& buffers) const {
  const std::int64_t bytes = buffer_bytes();
  return buffers.contains(bytes) ? buffers.at(bytes) : buffers[bytes] = memory.reserve(bytes);
}

void BulkStore::emit(Emitter& out, SharedMemory& memory, const Allocation& buffers, const Fragment& data, int map,
                     const Regs& coordinates) const {
  const AxisBits rows(shape_, 0);
  const Embedding part = Embedding::of_broadcast(box_.shape, shape_);
  SharedTile buffer{Arrangement::panels(box_), buffers};
  const std::int64_t bytes = buffer.arrangement.bytes();
  const Reg warp = out.compute(Opcode::shift_right, out.thread_index(), lane_bits);
  std::vector<std::int64_t> warp_rows;
  for (const int bit : std::span(layout_.threads).subspan(lane_bits))
    warp_rows.push_back(rows.position(std::int64_t{1} << bit));

  const int panels = layout_.register_count() / layout_.to_inner(part).register_count();
  for (int index = 0, turn = 0; index < layout_.register_count(); ++index) {
    const std::int64_t first = layout_.element(index);
    if (part.to_inner(first) != 0) continue;
    // Every store ends in the second buffer, so the next may start in the first while TMA still reads that.
    const std::int64_t which = (panels + turn++) % 2;
    buffer.slot = out.compute(Opcode::add, out.compute(Opcode::multiply, warp, 2 * bytes), which * bytes);
    out.command(Kind::bulk_wait, {}, panels > 1 ? 1 : 0);
    out.command(Kind::subgroup_barrier);
    memory.write(buffer, data.piece(part, first));
    out.command(Kind::async_fence);
    out.command(Kind::subgroup_barrier);

    Regs origin = coordinates;
    origin[0] = out.compute(Opcode::add, origin[0], first % shape_[1]);
    origin[1] = out.compute(Opcode::add, out.add(origin[1], out.scatter_bits(warp, warp_rows)), rows.position(first));
    out.if_(leads_warp(out), [&] {
      out.command(Kind::bulk_store,
                  with_tensor(out, {memory.pointer(buffer.slot, buffer.allocation.begin)}, map, origin));
      out.command(Kind::bulk_commit);
    });
  }
}

void BulkStore::drain(Emitter& out) { out.command(Kind::bulk_wait); }

}  // namespace tegula::codegen
