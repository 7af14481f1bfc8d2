// Loads and stores by TMA, which run while the threads compute.
#pragma once

#include <functional>
#include <map>
#include <utility>
#include <vector>

#include "codegen/facts.h"
#include "codegen/lower/shared_memory.h"
#include "codegen/ring.h"
#include "codegen/thread_block.h"

namespace tegula::codegen {

inline constexpr int producer_threads = warpgroup_threads;

/// A ring that the producer fills. Each slot has two barriers: the producer waits until it is empty, and the
/// consumers until it is full. Both sides count the tiles that have passed, which tells them the slot and its phase.
class BulkRing {
 public:
  BulkRing(Emitter& out, SharedMemory& memory, const Ring& ring, Allocation tiles);

  /// Run by one thread, before the others may use the ring.
  void initialise(int consumer_warps) const;

  /// The producer's side: copies the tile whose origin is at `coordinates` of tensor map `map`.
  void fill(int map, Regs coordinates) const { fill(map, std::move(coordinates), 1); }
  /// The same together with the other blocks of the cluster. The map's box is one block's part of the rows.
  void multicast(int map, Regs coordinates) const { fill(map, std::move(coordinates), ring_.cluster); }
  /// Waits until the other blocks of the cluster are done with its barriers, as a block must before it ends.
  void drain() const;
  /// The same for all the producer's threads, which `start_copies` to the slot at an offset.
  void gather(const std::function<void(Reg offset)>& start_copies) const;

  struct Slot {
    Reg offset;
    Reg empty;  ///< The barrier to give it back to.
  };
  /// The consumers' side: waits for the next tile.
  Slot take() const;
  /// Each warp gives a slot back when it is done with it. A barrier of 0 stands for no slot.
  void give_back(Reg empty) const;

 private:
  struct Turn {
    Reg offset, full, empty, phase;
  };
  Turn next_turn() const;
  Turn next_empty_slot() const;
  void fill(int map, Regs coordinates, int parts) const;

  Emitter& out_;
  SharedMemory& memory_;
  Ring ring_;
  Allocation tiles_, barriers_;
  Reg count_;
};

/// Describes a view that `Facts::suits_tensor_map`, for copies of `box`. `axes` gets the view's axis for each of the
/// map's.
TensorMap describe_view(const ir::Access& access, const ir::Type& box, const Facts& facts, std::vector<int>& axes);

/// Stores a matrix unit's accumulator. Each warp passes its rows to TMA a panel at a time, through two buffers of its
/// own, so that it waits for no other warp and goes on before they have reached memory.
class BulkStore {
 public:
  /// `mma` is a warp's.
  BulkStore(const ir::Type& tile, const Layout& layout, const MatrixInstruction& mma);

  /// Whether each warp holds whole runs of rows, as `mma` leaves them.
  bool suits() const;
  const ir::Type& box() const { return box_; }

  /// Those that a kernel's stores have reserved, by their size. Stores of one size take turns with them.
  using Buffers = std::map<std::int64_t, Allocation>;
  bool has_room(const SharedMemory& memory, const Buffers& buffers) const;
  Allocation take_buffers(SharedMemory& memory, Buffers& buffers) const;

  /// `coordinates`, of the tile's origin, may not be negative.
  void emit(Emitter& out, SharedMemory& memory, const Allocation& buffers, const Fragment& data, int map,
            const Regs& coordinates) const;
  /// Waits until TMA is done with the buffers, as a block must before it ends.
  static void drain(Emitter& out);

 private:
  std::int64_t buffer_bytes() const;

  Shape shape_;
  Layout layout_;
  const MatrixInstruction& mma_;
  ir::Type box_;
};

}  // namespace tegula::codegen
