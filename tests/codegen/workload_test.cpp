// The estimates that bound a GPU's submissions.
#include "codegen/workload.h"

#include <gtest/gtest.h>

#include "lang/recording.h"

namespace tegula::lang::test {
namespace {

using codegen::Workload;

std::vector<Workload::Part> parts_of(const std::function<void()>& body, Grid grid) {
  const Call call = record(body, grid);
  return Workload(call.kernel, {.compute_units = 16}).divide(grid, call.scalars, "test");
}

/// The product of two square matrices, along as much of k as `depth` gives.
std::vector<Workload::Part> product(std::int64_t size, const std::function<Range(const View&)>& depth) {
  const auto body = [&] {
    const View a = input(dense(0, float32, {size, size}));
    const Tile row = block_id(0) * 64, column = block_id(1) * 64;
    Tile total = zeros({64, 64}, float32);
    for (const Tile k : depth(a)) total = dot(load(a, {row, k}, {64, 16}), load(a, {k, column}, {16, 64}), total);
    store(output(dense(1, float32, {size, size})), {row, column}, total);
  };
  return parts_of(body, {size / 64, size / 64});
}

Range whole(const View& a) { return range(0, a.shape(1), 16); }

TEST(Workload, FollowsTheStepsOfLoops) {
  const double small = product(256, whole).at(0).seconds, large = product(2048, whole).at(0).seconds;
  EXPECT_LT(256 * small, 2 * Workload::submission_seconds);
  EXPECT_GT(large, Workload::submission_seconds);
  EXPECT_NEAR(large / small, 512, 50);
}

TEST(Workload, TakesLoadedBoundsToCoverTheAxis) {
  const double known = product(1024, whole).at(0).seconds;
  const auto up_to_length = [](const View&) { return range(0, some(int32, {}, 2), 16); };
  const auto between_offsets = [](const View&) { return range(some(int32, {}, 2), some(int32, {}, 3), 16); };
  EXPECT_NEAR(product(1024, up_to_length).at(0).seconds / known, 1, 0.01);
  EXPECT_NEAR(product(1024, between_offsets).at(0).seconds / known, 1, 0.01);
}

TEST(Workload, AWhileCountsAsManySteps) {
  const auto halve = [] {
    Tile x = some(float32);
    while_([&] { return x > 1; }, [&] { x *= 0.5; });
    keep(x);
  };
  const auto once = [] { keep(some(float32) * 0.5); };
  EXPECT_GT(parts_of(halve, {1}).at(0).seconds, parts_of(once, {1}).at(0).seconds);
}

TEST(Workload, ALongLaunchIsDividedAmongItsBlocks) {
  std::int64_t next = 0;
  for (const auto& [first, end, seconds] : product(8192, whole)) {
    EXPECT_EQ(std::exchange(next, end), first);
    EXPECT_LT(seconds, 1.05);
  }
  EXPECT_EQ(next, 128 * 128);
}

}  // namespace
}  // namespace tegula::lang::test
