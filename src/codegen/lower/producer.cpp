// The producer's side of a kernel, and the registers that it leaves to the consumers.
#include <algorithm>
#include <set>

#include "codegen/lower/lowering.h"

namespace tegula::codegen {

using ir::Opcode;
using ir::Value;

void Lowering::split_roles(const ir::Region& produced) {
  // The producer takes as many registers a thread as the others, so beside a few subgroups one more drives TMA.
  const bool is_small = block_.threads < warpgroup_threads && !producer_gathers();
  program_.threads += is_small ? warp_threads : producer_threads;
  program_.persistent = kernel_.hints.persistent && !program_.ticketed;
  out_.if_(out_.compute(Opcode::equal, out_.thread_index(), 0), [&] {
    for (const auto& [name, ring] : bulk_rings_) ring.initialise(block_.threads / warp_threads);
    out_.command(Kind::async_fence);
  });
  out_.command(program_.cluster > 1 ? Kind::cluster_barrier : Kind::barrier_of_all);
  if (!program_.ticketed) out_.command(Kind::await_turn);

  // Three warpgroups cannot all have the registers that the accumulators take, so the producer hands over most of its
  // own.
  const bool crowded = program_.threads > 2 * warpgroup_threads;
  const bool gathers = producer_gathers();
  constexpr int registers_of_three = 3 * 168;
  const int kept = gathers ? 56 : program_.cluster > 1 ? 40 : 24;
  const auto producer = [&] {
    if (crowded) out_.command(Kind::release_registers, {}, kept);
    producing_ = true;
    const Reg lane = out_.compute(Opcode::bit_and, out_.thread_index(), warp_threads - 1);
    out_.if_(gathers ? out_.constant(true, bool_) : out_.compute(Opcode::equal, lane, 0), [&] {
      for_each_block([&] { lower(produced); });
      for (const auto& [name, ring] : bulk_rings_) {
        if (rings_.at(name).cluster > 1) out_.if_(drives(name), [&] { ring.drain(); });
      }
    });
    if (gathers) out_.command(Kind::copy_wait_all);
    producing_ = false;
  };
  const auto consumer = [&] {
    if (crowded) out_.command(Kind::claim_registers, {}, (registers_of_three - kept) / 2);
    compute();
  };
  const Reg produces = warpgroup_ == Reg{}
                           ? out_.compute(Opcode::less_equal, {out_.constant(block_.threads), out_.thread_index()})
                           : out_.compute(Opcode::equal, warpgroup_, block_.threads / warpgroup_threads);
  out_.if_(produces, producer, consumer);
}

// A thread takes as long over one copy as a small product takes, so the rings are shared out among the warps.
Reg Lowering::drives(const std::string& ring) {
  const auto number = std::distance(bulk_rings_.begin(), bulk_rings_.find(ring));
  const int producers = program_.threads - block_.threads;
  return out_.compute(Opcode::equal, out_.thread_index(), block_.threads + number * warp_threads % producers);
}

bool Lowering::producer_gathers() const {
  return std::ranges::any_of(rings_, [](const auto& named) { return named.second.means == Ring::producer_copies; });
}

// The producer's threads are neighbours, so the low bits of their indices tell them apart.
Layout Lowering::gather_layout(const ir::Op& fetch) const {
  return access_layout(ir::Access::of(fetch), type(fetch.result()), facts_, {.threads = producer_threads});
}

void Lowering::hoist_indices(const ir::Op& loop) {
  std::set<Value> changing;
  ir::walk(loop.regions.back(), [&](const ir::Op& op) { changing.insert(op.results.begin(), op.results.end()); });
  std::set<std::pair<Value, Layout>> seen;
  const std::function<void(const ir::Op&, const Layout&)> hoist_operands = [&](const ir::Op& op, const Layout& result) {
    const Layout layout = is_view(op.code) ? result.to_inner(view_embedding(kernel_, op)) : result;
    for (const Value operand : op.operands) {
      if (type(operand).shape.empty() || !seen.emplace(operand, layout).second) continue;
      if (changing.contains(operand)) {
        hoist_operands(*facts_.definition(operand), layout);
      } else {
        get(operand, layout);
      }
    }
  };
  ir::walk(loop.regions.back(), [&](const ir::Op& op) {
    if (op.code == Opcode::fetch) hoist_operands(op, gather_layout(op));
  });
}

void Lowering::start_bulk_copy(const ir::Op& fetch) {
  const ir::Access access = ir::Access::of(fetch);
  const ir::Type& tile = type(fetch.result());
  const bool multicasts = fetch.code == Opcode::multicast;
  ir::Type box = tile;
  if (multicasts) box.shape[0] /= program_.cluster;
  auto [map, coordinates] = map_view(access, box);
  // Rows above the view give zeros too.
  coordinates[1] = out_.select(reaches_view(access), coordinates[1], out_.constant(-tile.shape.end()[-2]));
  const BulkRing& ring = bulk_rings_.at(fetch.text);
  out_.if_(drives(fetch.text), [&] { multicasts ? ring.multicast(map, coordinates) : ring.fill(map, coordinates); });
}

void Lowering::start_gather(const ir::Op& fetch) {
  bulk_rings_.at(fetch.text).gather([&](Reg slot) {
    SharedTile tile = ring_tiles_.at(fetch.text);
    tile.slot = slot;
    start_copies(fetch, tile, gather_layout(fetch));
  });
}

}  // namespace tegula::codegen
