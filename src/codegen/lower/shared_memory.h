// Tiles in shared memory: where they lie, how threads reach them, and the barriers between.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "codegen/layout.h"
#include "codegen/lower/emitter.h"
#include "tegula/target.h"

namespace tegula::codegen {

/// One thread's share of a tile.
struct Fragment {
  Layout layout;
  Regs regs;

  /// In the threads that hold `element`.
  Reg at(std::int64_t element) const { return regs[layout.register_of(element)]; }
  /// The elements whose bits outside `part` are those of `rest`. Where threads tell those bits apart, the others seem
  /// to hold copies, but do not.
  Fragment piece(const Embedding& part, std::int64_t rest) const;
};

/// Whether this thread is the first of those that hold copies.
Reg is_owner(Emitter& out, const Layout& layout);
/// The same for a `Fragment::piece` of a tile in `layout`.
Reg owns_piece(Emitter& out, const Layout& layout, const Embedding& part, std::int64_t rest);

/// Makes bit `lane` of the thread's index supply the element's bit `bit`, which counted registers, in exchange for the
/// one that it did. Elements of `dtype` travel in pairs, which differ in `pair_bit`.
Fragment trade_pairs(Emitter& out, const Fragment& from, Dtype dtype, int pair_bit, int lane, int bit);

struct Allocation {
  SharedSpace space = vectors;
  std::int64_t begin = 0;
  std::int64_t end = 0;

  friend bool operator==(const Allocation&, const Allocation&) = default;
};

/// Where each element lies: at the exclusive or of `steps[i]` bytes over the bits `i` that are set in its index.
struct Arrangement {
  Dtype dtype = float32;
  std::vector<std::int64_t> steps;
  /// If not 0, a gap of 16 bytes is then put in after every so many.
  std::int64_t padded_row_bytes = 0;

  static Arrangement row_major(Dtype dtype, int bits);
  /// Row-major, with vectors swapped so that the neighbouring threads of `reader` use different banks.
  static Arrangement for_reader(Dtype dtype, const Layout& reader);
  /// What the matrix units and TMA agree on: panels of all the rows by up to 128 bytes, swizzled.
  static Arrangement panels(const ir::Type& matrix);
  static std::int64_t panel_columns(const ir::Type& matrix);
  /// For loads that take a pitch and know no swizzle: an odd number of vectors to a row spreads rows over the banks.
  static Arrangement padded_rows(const ir::Type& matrix);

  std::int64_t offset(std::int64_t element) const;
  std::int64_t with_padding(std::int64_t offset) const;
  std::int64_t bytes() const { return with_padding(std::int64_t{itemsize(dtype)} << steps.size()); }
  /// The index bits of the neighbours, up to 16 bytes of them, that lie in one thread's registers.
  Embedding run(const Layout& layout) const;
};

struct SharedTile {
  Arrangement arrangement;
  Allocation allocation;
  Reg slot;  ///< Bytes from the start of the allocation.
  /// The offset of the element that counts as the first, which has none but these bits.
  Reg shift;
  std::int64_t shift_bits = 0;

  /// The same memory, for a tile in which `axis` has `bits`, and whose positions on it are added to the address apart.
  SharedTile without(const AxisBits& axis, int bits) const;
};

class SharedMemory {
 public:
  /// With `asynchronous_readers`, what threads write is also read by `wgmma`, which takes a fence.
  SharedMemory(Emitter& out, const Target& target, bool asynchronous_readers)
      : out_(out), target_(target), asynchronous_readers_(asynchronous_readers) {}

  Allocation allocate(std::int64_t bytes, SharedSpace space = vectors);
  /// Memory for good, which nothing before has used, so that TMA may still read it in the next block.
  Allocation reserve(std::int64_t bytes);
  bool can_reserve(std::int64_t bytes) const;
  void release(const Allocation& allocation) { std::erase(taken_, allocation); }
  std::int64_t peak(SharedSpace space) const { return peaks_[space]; }

  /// How many more bytes fit.
  std::int64_t room() const;

  /// Allocates room for the tile, and writes it there: by default from the first of the threads that hold copies.
  SharedTile put(const Fragment& fragment, const Arrangement& arrangement, std::optional<Reg> owner = {});
  /// Writes it to `tile`, of which the caller knows that no thread still reads it.
  void put_in(const SharedTile& tile, const Fragment& fragment, std::optional<Reg> owner = {});
  /// Writes from every thread, and leaves the ordering to the caller.
  void write(const SharedTile& tile, const Fragment& fragment);
  /// Reads elements on demand, a vector at a time. The caller has announced that with `before_read`.
  class Reader {
   public:
    Reader(SharedMemory& memory, SharedTile tile, Layout layout);
    Reg at(std::int64_t element);

   private:
    SharedMemory& memory_;
    SharedTile tile_;
    Layout layout_;
    Embedding run_;
    Regs regs_;
  };
  /// The same tile in another layout.
  Fragment convert(const Fragment& from, const Layout& to);

  /// A register and a constant, whose sum is where this thread's copy of `element` lies.
  std::pair<Reg, std::int64_t> address(const SharedTile& tile, const Layout& layout, std::int64_t element);
  /// The same as one shared address.
  Reg pointer(const SharedTile& tile, const Layout& layout, std::int64_t element);
  Reg pointer(Reg address, std::int64_t constant);

  // Each emits a barrier if another thread may not be done with the memory.
  /// Tiles that are read together come in one call, since a barrier forgets the reads before it.
  void before_read(const std::vector<Allocation>& allocations);
  void before_write(const Allocation& allocation);
  /// Where control flow splits or joins, and what came just before is no longer known.
  void cross_edge();
  void barrier(bool orders_global = false);
  /// Makes this thread's writes visible to asynchronous readers after the next barrier.
  void publish();

 private:
  SharedSpace space_for(const Arrangement& arrangement, const Layout& writer) const;

  Emitter& out_;
  const Target& target_;
  bool asynchronous_readers_;
  std::vector<Allocation> taken_;
  std::array<std::int64_t, 2> peaks_{};
  std::vector<Allocation> reads_, writes_;  // Since the last barrier.
};

}  // namespace tegula::codegen
