#pragma once

#include <map>
#include <string>

#include "lang/ir.h"

namespace tegula::codegen {

/// Slots of shared memory that the operations of one name fill in turn.
struct Ring {
  enum Means : std::uint8_t {
    stores,           ///< A `stage`, from registers.
    copies,           ///< A `fetch` by the block's own threads.
    producer_copies,  ///< One by the producer's threads, since TMA takes only rectangles of a whole view.
    tma,              ///< One that a thread of the producer starts.
  };

  ir::Type type;
  Means means = copies;
  int slots = 1;
  int in_flight = 0;             ///< Of `copies`: how many later fetches may still be under way when one is awaited.
  bool read_by_threads = false;  ///< Of the producer's: rather than by a warpgroup's matrix instruction alone.
  int cluster = 1;               ///< Of TMA's: how many blocks may fill each other's slots.

  bool is_produced() const { return means >= producer_copies; }
  /// Whether the consumers may wait for a tile while they still have the one before.
  bool can_hold_a_slot() const { return is_produced() && slots > 1; }
  /// "TMA, 3 stages".
  std::string describe_means() const;
};

/// Whether a tile is one row that TMA can bring as it is, with no swizzle.
bool is_plain_row(const ir::Type& tile);

using Rings = std::map<std::string, Ring>;

/// Gives its name.
std::string add_ring(Rings& rings, const Ring& ring);

}  // namespace tegula::codegen
