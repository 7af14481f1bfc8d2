#include "codegen/lower/atomic_unit.h"

#include "codegen/lower/elements.h"
#include "core/bits.h"

namespace tegula::codegen {

using ir::Atomic;
using ir::Opcode;

AtomicUnit::AtomicUnit(Emitter& out, const Target& target, Atomic atomic, Dtype dtype, int buffer, Watch watch)
    : out_(out), target_(target), atomic_(atomic), dtype_(dtype), buffer_(buffer), watch_(watch) {
  // The orders that such a target is left with matter only within a block, where barriers keep them.
  if (!target.ordered_atomics) atomic_.order = Atomic::relaxed;
}

bool AtomicUnit::is_native() const {
  const bool in_words = !target_.has_addresses;
  switch (atomic_.kind) {
    case Atomic::store: return !in_words || !is_half(dtype_);
    case Atomic::exchange: return !is_half(dtype_);
    case Atomic::add:
      return is_integer(dtype_) || (target_.float_atomics && (dtype_ != bfloat16 || target_.vector_atomics));
    case Atomic::min:
    case Atomic::max: return in_words ? is_unsigned_integer(dtype_) : is_integer(dtype_);
    default: return true;
  }
}

int AtomicUnit::widest() const {
  if (atomic_.kind != Atomic::add || !is_native() || is_integer(dtype_) || dtype_ == float64) return 1;
  return (target_.vector_atomics ? 16 : 4) / itemsize(dtype_);
}

Reg AtomicUnit::to_bits(Reg element) const {
  if (!is_half(dtype_)) return out_.bitcast(element, bits_dtype());
  return out_.compute(Opcode::bit_and, to_words(out_, {&element, 1}, dtype_)[0], 0xffff);
}

Reg AtomicUnit::from_bits(Reg bits) const {
  return is_half(dtype_) ? from_words(out_, {&bits, 1}, dtype_, 1)[0] : out_.bitcast(bits, dtype_);
}

Reg AtomicUnit::address(const Place& place) const {
  const Reg origin = out_.value({.kind = Kind::buffer_address, .immediate = buffer_}, uint64);
  const Reg bytes = out_.compute(Opcode::multiply, out_.cast(place.offset, int64), itemsize(dtype_));
  return out_.compute(Opcode::add, out_.add(origin, out_.bitcast(bytes, uint64)), place.immediate * itemsize(dtype_));
}

Regs AtomicUnit::perform(const Place& place, std::span<const Reg> values, Reg expected) const {
  const int count = static_cast<int>(values.size());
  if (!is_native()) {
    if (watch_ != Watch::nothing || atomic_.kind != Atomic::add || dtype_ != float32) {
      return {swap_until_done(place, to_bits(values[0]))};
    }
    add_unseen(place, to_bits(values[0]));
    return {};
  }
  Regs words = count > 1 ? to_words(out_, values, dtype_) : Regs{to_bits(values[0])};
  if (atomic_.kind == Atomic::cas) words.insert(words.begin(), to_bits(expected));
  if (atomic_.kind == Atomic::load) words.clear();
  // An instruction without results can neither acquire nor exchange.
  const bool gives =
      watch_ == Watch::previous || atomic_.acquires() || (atomic_.kind < Atomic::add && atomic_.kind != Atomic::store);
  Regs old = issue(atomic_, place, count, words, gives);
  if (!is_half(dtype_) || count == 1) return old;
  Regs halves;
  for (const Reg pair : old) {
    halves.insert(halves.end(),
                  {out_.compute(Opcode::bit_and, pair, 0xffff), out_.compute(Opcode::shift_right, pair, 16)});
  }
  return halves;
}

Regs AtomicUnit::issue(Atomic atomic, const Place& place, int count, const Regs& words, bool gives) const {
  if (!target_.has_addresses) {
    Regs arguments = {place.offset, out_.constant(true, bool_)};
    arguments.insert(arguments.end(), words.rbegin(), words.rend());
    return out_.effect({.kind = Kind::atomic,
                        .arguments = arguments,
                        .immediate = place.immediate,
                        .format = dtype_,
                        .bytes = itemsize(dtype_),
                        .space = buffer_,
                        .atomic = atomic.kind},
                       1);
  }
  const std::size_t results = !gives ? 0 : count > 1 ? words.size() : 1;
  Regs arguments = {address(place)};
  arguments.insert(arguments.end(), words.begin(), words.end());
  return out_.effect({.kind = Kind::atomic_at,
                      .arguments = arguments,
                      .format = dtype_,
                      .bytes = count * itemsize(dtype_),
                      .atomic = atomic.kind,
                      .order = atomic.order},
                     static_cast<int>(results), bits_dtype());
}

// Of the instructions that stand in for an atomic, the swap carries its order.
Reg AtomicUnit::issue(Atomic::Kind kind, const Place& place, const Regs& words) const {
  return issue({kind, kind == Atomic::cas ? atomic_.order : Atomic::relaxed}, place, 1, words, true)[0];
}

Reg AtomicUnit::combine(Reg old, Reg value) const {
  if (atomic_.kind < Atomic::add) return value;
  if (atomic_.kind == Atomic::add) {
    return to_bits(compute_element(out_, Opcode::add, dtype_, dtype_, {from_bits(old), from_bits(value)}));
  }
  // Bits are ranked as unsigned integers, since a driver's own comparisons may ignore NaN and the sign of zero.
  const bool largest = atomic_.kind == Atomic::max;
  const std::uint64_t sign = std::uint64_t{1} << (8 * itemsize(dtype_) - 1);
  const std::uint64_t all = sign | (sign - 1);
  const auto constant = [&](std::uint64_t bits) { return out_.constant(bits, bits_dtype()); };
  const auto rank = [&](Reg bits) {
    const Reg flipped = out_.compute(Opcode::bit_xor, bits, sign);
    if (is_integer(dtype_)) return flipped;
    const Reg ordered =
        out_.select(out_.compute(Opcode::less, bits, sign), flipped, out_.compute(Opcode::bit_xor, bits, all));
    const Reg infinity = constant(tegula::to_bits(highest(dtype_), dtype_));
    const Reg is_nan = out_.compute(Opcode::less, {infinity, out_.compute(Opcode::bit_and, bits, sign - 1)});
    return out_.select(is_nan, constant(largest ? all : 0), ordered);
  };
  const Regs ranks = {rank(largest ? old : value), rank(largest ? value : old)};
  return out_.select(out_.compute(Opcode::less, ranks), value, old);
}

Reg AtomicUnit::swap_until_done(const Place& place, Reg value) const {
  const Reg seen = out_.variable(issue(Atomic::load, place, {}));
  const Reg failures = out_.variable(out_.constant(0, uint32));
  out_.loop([&] {
    const Reg old = out_.read(seen);
    const Reg next = combine(old, value);
    if (atomic_.order == Atomic::relaxed) out_.break_unless(out_.compute(Opcode::not_equal, {next, old}));
    const Reg found = issue(Atomic::cas, place, {old, next});
    out_.assign(seen, found);
    out_.break_unless(out_.compute(Opcode::not_equal, {found, old}));
    // Another thread's extreme usually ends this one's loop, but all else is in the way.
    if (target_.hides_latency() && atomic_.kind <= Atomic::add) back_off(place, failures, seen);
  });
  return out_.read(seen);
}

// Only one swap of an element succeeds in each round trip to memory, and the failing ones lengthen the trip. The wait
// grows with the cube of the failures, so that the few among neighbouring threads cost little.
void AtomicUnit::back_off(const Place& place, Reg failures, Reg seen) const {
  const Reg count = out_.compute(Opcode::minimum, out_.compute(Opcode::add, out_.read(failures), 1), 128);
  out_.assign(failures, count);
  out_.if_(out_.compute(Opcode::less, {out_.constant(8, uint32), count}), [&] {
    const Reg cube = out_.compute(Opcode::multiply, {count, out_.compute(Opcode::multiply, {count, count})});
    const auto look_again = [&] { out_.assign(seen, issue(Atomic::load, place, {})); };
    if (target_.can_sleep) {
      out_.command(Kind::sleep, {out_.compute(Opcode::shift_right, cube, 1)});
      return look_again();
    }
    const Reg left = out_.variable(out_.compute(Opcode::shift_right, cube, 3));
    // A compiler drops a loop unless something depends on its work.
    const Reg noise = out_.variable(out_.cast(out_.read(seen), uint32));
    out_.loop([&] {
      const Reg steps = out_.read(left);
      out_.break_unless(out_.compute(Opcode::not_equal, steps, 0));
      out_.assign(left, out_.compute(Opcode::subtract, steps, 1));
      out_.assign(noise, out_.add(out_.compute(Opcode::multiply, out_.read(noise), 1664525), steps));
    });
    out_.if_(out_.compute(Opcode::not_equal, out_.read(noise), 1), look_again);
  });
}

// If the first swap fails, the thread takes the sum out, leaving -0, adds to it and puts it back; whatever others left
// there meanwhile it adds next. Every exchange makes progress, however many contend, but the element is right only when
// all are done.
void AtomicUnit::add_unseen(const Place& place, Reg value) const {
  const Reg old = issue(Atomic::load, place, {});
  const Reg found = issue(Atomic::cas, place, {old, combine(old, value)});
  out_.if_(out_.compute(Opcode::not_equal, {found, old}), [&] {
    const Reg nothing = out_.constant(0x80000000U, uint32);
    const Reg held = out_.variable(value);
    out_.loop([&] {
      const Reg sum = combine(issue(Atomic::exchange, place, {nothing}), out_.read(held));
      const Reg displaced = issue(Atomic::exchange, place, {sum});
      out_.assign(held, displaced);
      out_.break_unless(out_.compute(Opcode::not_equal, {displaced, nothing}));
    });
  });
}

}  // namespace tegula::codegen
