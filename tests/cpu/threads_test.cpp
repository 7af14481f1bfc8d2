#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>

#include "cpu/harness.h"
#include "tegula/error.h"

namespace tegula::test {
namespace {

using namespace lang;

constexpr Grid grid{7, 5, 3};
constexpr std::int64_t width = 1024;

Tile block_number() { return block_id(0) + grid_size(0) * (block_id(1) + grid_size(1) * block_id(2)); }

bool runs_each_block_once(Cpu& cpu, int launches) {
  std::vector<int> counts(block_count(grid) * width);
  const Operand operand = cpu.bind(counts, int32, {block_count(grid), width});
  for (int launch = 0; launch < launches; ++launch) {
    cpu.run(grid, [&] {
      const View view = output(operand);
      store(view, {block_number(), 0}, load(view, {block_number(), 0}, {width}) + 1);
    });
  }
  return std::ranges::count(counts, launches) == std::ssize(counts);
}

TEST(CpuThreads, EachBlockRunsOnce) {
  for (const int threads : {1, 2, 7}) {
    Cpu cpu({.threads = threads});
    EXPECT_TRUE(runs_each_block_once(cpu, 200)) << threads << " threads";
  }
}

TEST(CpuThreads, AForkedChildUsesAndClosesItsParentsDevice) {
  auto cpu = std::make_unique<Cpu>(DeviceOptions{.threads = 3});
  ASSERT_TRUE(runs_each_block_once(*cpu, 1));
  const pid_t child = fork();
  if (child == 0) {
    alarm(20);
    const bool right = runs_each_block_once(*cpu, 5);
    cpu.reset();
    _exit(right ? 0 : 1);
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
}

TEST(CpuThreads, TheFirstFailingBlockIsReported) {
  Cpu cpu({.threads = 4});
  try {
    cpu.run(grid, [] {
      const Tile position = block_number() * width + iota({width});
      check(position < 30000, "position {}", {position});
    });
    FAIL() << "no error";
  } catch (const Error& error) {
    EXPECT_STREQ(error.what(), "position 30000");
  }
  EXPECT_TRUE(runs_each_block_once(cpu, 1));
}

TEST(CpuThreads, ANegativeCountIsRefused) { EXPECT_THROW(Cpu({.threads = -1}), Error); }

}  // namespace
}  // namespace tegula::test
