// One thread's part in an atomic: the device's instruction where it has one, and else a loop of compare-and-swap.
#pragma once

#include <span>

#include "codegen/lower/emitter.h"
#include "tegula/target.h"

namespace tegula::codegen {

class AtomicUnit {
 public:
  /// How much of an atomic the kernel can see.
  enum class Watch : std::uint8_t {
    previous,  ///< It uses the previous values.
    memory,    ///< It has other accesses to the buffer.
    nothing,   ///< It only accumulates there.
  };

  /// `offset + immediate` elements from the buffer's origin.
  struct Place {
    Reg offset;
    std::int64_t immediate = 0;
  };

  AtomicUnit(Emitter& out, const Target& target, ir::Atomic atomic, Dtype dtype, int buffer, Watch watch);

  /// The most neighbours that one instruction takes.
  int widest() const;
  /// Of the registers that hold an element's bits.
  Dtype bits_dtype() const { return itemsize(dtype_) == 8 ? uint64 : uint32; }
  Reg to_bits(Reg element) const;
  Reg from_bits(Reg bits) const;
  /// Not in typed memory.
  Reg address(const Place& place) const;

  /// Works on as many aligned neighbours as there are `values`, and gives the bits of each as it was. Those are
  /// meaningless unless the previous values are watched. Only a `cas` reads `expected`.
  Regs perform(const Place& place, std::span<const Reg> values, Reg expected) const;

 private:
  bool is_native() const;
  /// One instruction. `words` are the operands, and it gives as many as there are values, if asked to.
  Regs issue(ir::Atomic atomic, const Place& place, int count, const Regs& words, bool gives) const;
  Reg issue(ir::Atomic::Kind kind, const Place& place, const Regs& words) const;

  Reg combine(Reg old, Reg value) const;
  Reg swap_until_done(const Place& place, Reg value) const;
  void back_off(const Place& place, Reg failures, Reg seen) const;
  void add_unseen(const Place& place, Reg value) const;

  Emitter& out_;
  const Target& target_;
  ir::Atomic atomic_;
  Dtype dtype_;
  int buffer_;
  Watch watch_;
};

}  // namespace tegula::codegen
