// ThreadSanitizer fails this program if it sees a race.
#include "device/hand_off.h"

#include <gtest/gtest.h>

#include "cpu/harness.h"

// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming): the sanitizer's name for it.
extern "C" [[gnu::visibility("default")]] const char* __tsan_default_options() { return "halt_on_error=1"; }

namespace tegula::test {
namespace {

using namespace lang;
using enum MemoryOrder;

constexpr int turns = 500;

/// Two blocks take turns, which they can do only on two threads.
void play(MemoryOrder sending, MemoryOrder receiving) {
  Cpu cpu({.threads = 2});
  std::vector<int> letter(lang::test::letter_words), flags(2), stale(1);
  const std::array operands{cpu.bind(letter, int32, {std::ssize(letter)}), cpu.bind(flags, int32, {2}),
                            cpu.bind(stale, int32, {})};
  cpu.run({2}, [&] {
    for (const Tile turn : range(block_id(0), turns, 2)) {
      lang::test::hand_off(output(operands[0]), output(operands[1]), output(operands[2]), turn, sending, receiving);
    }
  });
  EXPECT_EQ(stale[0], 0);
  EXPECT_EQ(letter, std::vector<int>(letter.size(), turns));
}

TEST(HandOffDeathTest, WithoutAnOrderTheSanitizerSeesARace) {
  EXPECT_DEATH(play(relaxed, acquire), "ThreadSanitizer: data race");
  EXPECT_DEATH(play(release, relaxed), "ThreadSanitizer: data race");
}

TEST(HandOff, OrdersLeaveNoRace) {
  play(release, acquire);
  play(release, consume);
  play(seq_cst, seq_cst);
}

}  // namespace
}  // namespace tegula::test
