#include "device/cpu/atomic.h"

#include <hwy/base.h>

#include <atomic>
#include <bit>

#include "device/cpu/strided.h"

namespace tegula::cpu {
namespace {

using ir::Atomic;

std::memory_order order_of(Atomic::Order order) {
  return std::array{std::memory_order_relaxed, std::memory_order_acquire, std::memory_order_release,
                    std::memory_order_acq_rel, std::memory_order_seq_cst}[order];
}

template <class Word>
Word float_sum(Word a, Word b, Dtype dtype) {
  if constexpr (sizeof(Word) >= 4) {
    using Float = std::conditional_t<sizeof(Word) == 4, float, double>;
    return std::bit_cast<Word>(std::bit_cast<Float>(a) + std::bit_cast<Float>(b));
  } else {
    // A float has over twice the digits of a half, so a sum that is rounded twice is still right.
    const auto sum = [&]<class Half>(Half) {
      const auto widen = [](std::uint16_t bits) { return hwy::ConvertScalarTo<float>(hwy::BitCastScalar<Half>(bits)); };
      return static_cast<Word>(hwy::BitCastScalar<std::uint16_t>(hwy::ConvertScalarTo<Half>(widen(a) + widen(b))));
    };
    return dtype == float16 ? sum(hwy::float16_t{}) : sum(hwy::bfloat16_t{});
  }
}

/// The bits of a float's infinity, which those of every NaN exceed.
constexpr std::uint64_t infinity_bits(Dtype dtype) {
  return dtype == float16 ? 0x7c00 : dtype == bfloat16 ? 0x7f80 : dtype == float32 ? 0x7f800000 : 0x7ff0000000000000;
}

template <class Word>
Word extreme(Atomic::Kind kind, Dtype dtype, Word old, Word value) {
  constexpr Word sign = Word{1} << (8 * sizeof(Word) - 1);
  const auto is_nan = [&](Word bits) {
    return is_floating(dtype) && static_cast<Word>(bits & ~sign) > infinity_bits(dtype);
  };
  if (is_nan(old) || is_nan(value)) return is_nan(old) ? old : value;
  const auto rank = [&](Word bits) -> Word {
    if (is_unsigned_integer(dtype)) return bits;
    return is_floating(dtype) && bits >= sign ? ~bits : bits ^ sign;
  };
  return (rank(old) < rank(value)) == (kind == Atomic::max) ? value : old;
}

template <class Word>
Word update(Atomic atomic, Dtype dtype, std::atomic_ref<Word> cell, Word value, Word expected) {
  const std::memory_order order = order_of(atomic.order);
  switch (atomic.kind) {
    case Atomic::load: return cell.load(order);
    case Atomic::store: cell.store(value, order); return 0;
    case Atomic::exchange: return cell.exchange(value, order);
    case Atomic::cas: cell.compare_exchange_strong(expected, value, order); return expected;
    case Atomic::bit_and: return cell.fetch_and(value, order);
    case Atomic::bit_or: return cell.fetch_or(value, order);
    case Atomic::bit_xor: return cell.fetch_xor(value, order);
    default: break;
  }
  const bool adds = atomic.kind == Atomic::add;
  if (adds && is_integer(dtype)) return cell.fetch_add(value, order);
  for (Word old = cell.load(std::memory_order_relaxed);;) {
    const Word next = adds ? float_sum(old, value, dtype) : extreme(atomic.kind, dtype, old, value);
    if ((next == old && atomic.order == Atomic::relaxed) || cell.compare_exchange_weak(old, next, order)) return old;
  }
}

}  // namespace

void perform(Atomic atomic, Dtype dtype, std::byte* address, std::byte* value, std::byte* expected,
             std::byte* previous) {
  with_word(itemsize(dtype), [&]<class Word>(Word) {
    element<Word>(previous) =
        update(atomic, dtype, std::atomic_ref(element<Word>(address)), element<Word>(value), element<Word>(expected));
  });
}

}  // namespace tegula::cpu
