// The message-passing kernel, for the tests of values, of instructions and of races.
#pragma once

#include "tegula/lang.h"

namespace tegula::lang::test {

inline constexpr int letter_words = 256;

/// Waits until flag number `turn`, in a ring, says so; counts the words of the letter that the turn before did not
/// write; writes its own; and raises the next flag. All start as zeros.
inline void hand_off(const View& letter, const View& flags, const View& stale, const Tile& turn, MemoryOrder sending,
                     MemoryOrder receiving) {
  const auto flag = [&](const Tile& number) { return flags[number % flags.shape(0)]; };
  while_([&] { return atomic_load(flag(turn), {.memory_order = receiving}) != turn; }, {});
  atomic_add(stale, 1, {.mask = load(letter, {0}, {letter_words}) != turn});
  store(letter, {0}, full({letter_words}, turn + 1, int32));
  atomic_store(flag(turn + 1), turn + 1, {.memory_order = sending});
}

}  // namespace tegula::lang::test
