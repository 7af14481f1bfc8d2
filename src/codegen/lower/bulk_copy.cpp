#include "codegen/lower/bulk_copy.h"

#include <algorithm>

#include "core/extent.h"
#include "core/text.h"

namespace tegula::codegen {
namespace {

using ir::Opcode;

constexpr std::int64_t barrier_bytes = 8;

LaunchValue launch_value(ir::Value value, const Facts& facts) {
  if (const auto constant = facts.constant(value)) return {.constant = *constant};
  return {.parameter = static_cast<int>(facts.definition(value)->attributes[0])};
}

/// "[%0, {%1, ...}]": a tensor map and coordinates in it, as operands from `first` on.
std::string tensor_operand(std::size_t first, std::size_t rank) {
  return str("[%", first, ", ", operand_list(first + 1, rank), ']');
}

Regs with_tensor(Emitter& out, Regs arguments, int map, const Regs& coordinates) {
  arguments.push_back(out.value({.kind = Kind::tensor_map_address, .immediate = map}, uint64));
  arguments.insert(arguments.end(), coordinates.begin(), coordinates.end());
  return arguments;
}

Reg leads_warp(Emitter& out) {
  return out.compute(Opcode::equal, out.compute(Opcode::bit_and, out.thread_index(), 31), 0);
}

}  // namespace

BulkRing::BulkRing(Emitter& out, SharedMemory& memory, const Ring& ring, Allocation tiles)
    : out_(out),
      memory_(memory),
      ring_(ring),
      tiles_(tiles),
      barriers_(memory.allocate(2 * barrier_bytes * ring.slots)),
      count_(out.variable(out.constant(0, uint32))) {}

void BulkRing::initialise(int consumer_warps) const {
  const int fillers = ring_.gathered ? producer_threads : 1;
  for (int i = 0; i < 2 * ring_.slots; ++i) {
    out_.ptx(str("mbarrier.init.shared::cta.b64 [%0], ", i < ring_.slots ? fillers : consumer_warps, ";"),
             {memory_.pointer(out_.constant(0), barriers_.begin + i * barrier_bytes)});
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

void BulkRing::wait(Reg barrier, Reg phase) const {
  out_.ptx("{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done bra again; }",
           {barrier, phase});
}

BulkRing::Turn BulkRing::next_empty_slot() const {
  const Turn turn = next_turn();
  // A fresh barrier counts as having ended the phase before its first, so the first round does not wait.
  wait(turn.empty, out_.compute(Opcode::bit_xor, turn.phase, 1));
  return turn;
}

void BulkRing::fill(int map, Regs coordinates) const {
  const Turn turn = next_empty_slot();
  const Arrangement arrangement = Arrangement::panels(ring_.type);
  out_.ptx(str("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], ", arrangement.bytes(), ";"), {turn.full});

  const std::string copy =
      str("cp.async.bulk.tensor.", coordinates.size(), "d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], ",
          tensor_operand(2, coordinates.size()), ", [%1];");
  const Reg first = coordinates[0];
  for (std::int64_t column = 0; column < ring_.type.shape[1]; column += Arrangement::panel_columns(ring_.type)) {
    coordinates[0] = out_.compute(Opcode::add, first, column);
    const Reg panel = memory_.pointer(turn.offset, tiles_.begin + arrangement.offset(column));
    out_.ptx(copy, with_tensor(out_, {panel, turn.full}, map, coordinates));
  }
}

void BulkRing::gather(const std::function<void(Reg)>& start_copies) const {
  const Turn turn = next_empty_slot();
  start_copies(turn.offset);
  // Each thread arrives once its copies have, without waiting for them.
  out_.ptx("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];", {turn.full});
}

BulkRing::Slot BulkRing::take() const {
  const Turn turn = next_turn();
  wait(turn.full, turn.phase);
  if (ring_.gathered) memory_.publish();
  return {turn.offset, turn.empty};
}

void BulkRing::give_back(Emitter& out, Reg empty) {
  out.ptx("{ .reg .pred held; setp.ne.s32 held, %0, 0; @held mbarrier.arrive.shared::cta.b64 _, [%0]; }",
          {out.select(leads_warp(out), empty, out.constant(0))});
}

TensorMap describe_view(const ir::Access& access, const ir::Type& box, const Facts& facts, std::vector<int>& axes) {
  const int columns = static_cast<int>(Arrangement::panel_columns(box));
  TensorMap map{.buffer = access.buffer, .dtype = box.dtype, .swizzle_bytes = columns * itemsize(box.dtype)};
  for (const auto& [tile_axis, extent] : {std::pair(1, columns), {0, static_cast<int>(box.shape[0])}, {-1, 1}}) {
    for (int i = static_cast<int>(access.axes.size()) - 1; i >= 0; --i) {
      const ir::Access::Axis& axis = access.axes[i];
      if (axis.tile_axis != tile_axis || facts.constant(axis.stride) == 0) continue;
      map.axes.push_back({launch_value(axis.size, facts), launch_value(axis.stride, facts), extent});
      axes.push_back(i);
    }
  }
  return map;
}

BulkStore::BulkStore(const ir::Type& tile, const Layout& layout)
    : shape_(tile.shape), layout_(layout), box_{tile.dtype, {16, Arrangement::panel_columns(tile)}} {}

bool BulkStore::suits() const {
  const AxisBits rows(shape_, 0);
  const std::vector<int> lanes = {1, 2, rows[0], rows[1], rows[2]};
  const auto warps = layout_.threads.begin() + std::ssize(lanes);
  return itemsize(box_.dtype) >= 2 && shape_[0] >= 16 && shape_[1] >= 16 &&
         std::equal(lanes.begin(), lanes.end(), layout_.threads.begin()) &&
         std::all_of(warps, layout_.threads.end(), [&](int bit) { return bit >= rows[4] && rows.holds(bit); });
}

std::int64_t BulkStore::buffer_bytes() const {
  return 2 * Arrangement::panels(box_).bytes() << (layout_.threads.size() - 5);
}

void BulkStore::emit(Emitter& out, SharedMemory& memory, const Fragment& data, int map, const Regs& coordinates) const {
  const AxisBits rows(shape_, 0);
  const Embedding part = Embedding::of_broadcast(box_.shape, shape_);
  SharedTile buffer{Arrangement::panels(box_), memory.reserve(buffer_bytes())};
  const std::int64_t bytes = buffer.arrangement.bytes();
  const Reg warp = out.compute(Opcode::shift_right, out.thread_index(), 5);
  std::vector<std::int64_t> warp_rows;
  for (const int bit : std::span(layout_.threads).subspan(5))
    warp_rows.push_back(rows.position(std::int64_t{1} << bit));

  const int panels = layout_.register_count() / layout_.to_inner(part).register_count();
  const std::string copy = str("cp.async.bulk.tensor.", coordinates.size(), "d.global.shared::cta.bulk_group ",
                               tensor_operand(1, coordinates.size()), ", [%0];");
  for (int index = 0, turn = 0; index < layout_.register_count(); ++index) {
    const std::int64_t first = layout_.element(index);
    if (part.to_inner(first) != 0) continue;
    buffer.slot = out.compute(Opcode::add, out.compute(Opcode::multiply, warp, 2 * bytes), turn++ % 2 * bytes);
    out.ptx(str("cp.async.bulk.wait_group.read ", panels > 1, "; bar.warp.sync -1;"));
    memory.write(buffer, data.piece(part, first));
    out.ptx("fence.proxy.async.shared::cta; bar.warp.sync -1;");

    Regs origin = coordinates;
    origin[0] = out.compute(Opcode::add, origin[0], first % shape_[1]);
    origin[1] = out.compute(Opcode::add, out.add(origin[1], out.scatter_bits(warp, warp_rows)), rows.position(first));
    out.if_(leads_warp(out), [&] {
      out.ptx(copy, with_tensor(out, {memory.pointer(buffer.slot, buffer.allocation.begin)}, map, origin));
      out.ptx("cp.async.bulk.commit_group;");
    });
  }
}

void BulkStore::drain(Emitter& out) { out.ptx("cp.async.bulk.wait_group.read 0;"); }

}  // namespace tegula::codegen
