// Layouts and the arena.
#include <gtest/gtest.h>

#include <random>

#include "graph/arena.h"
#include "graph/layout.h"

namespace tegula::graph {
namespace {

std::int64_t address(const Layout& layout, std::int64_t position) {
  std::int64_t result = layout.offset;
  for (std::size_t axis = layout.shape.size(); axis-- > 0; position /= layout.shape[axis]) {
    result += position % layout.shape[axis] * layout.strides[axis];
  }
  return result;
}

TEST(Layout, ComposingReachesTheSameElements) {
  std::minstd_rand random(1);
  const auto between = [&](int low, int high) { return std::uniform_int_distribution(low, high)(random); };
  const auto any_layout = [&] {
    return Layout::of({between(1, 4), between(1, 4), between(1, 4)}, {between(-8, 8), between(-4, 4), between(-1, 2)},
                      between(0, 20));
  };
  int composed = 0;
  for (int trial = 0; trial < 20'000; ++trial) {
    const Layout inner = any_layout();
    const Layout selection = any_layout();
    if (selection.begin() < 0 || selection.end() > inner.size()) continue;
    const std::optional<Layout> result = compose(selection, inner);
    if (!result) continue;
    ++composed;
    for (std::int64_t i = 0; i < selection.size(); ++i) {
      ASSERT_EQ(address(*result, i), address(inner, address(selection, i)));
    }
  }
  EXPECT_GT(composed, 200);
}

TEST(Arena, AChainTakesTwoPlaces) {
  std::vector<Tenant> chain;
  chain.reserve(50);
  for (int step = 0; step < 50; ++step) chain.push_back({1000, step, step + 1});
  EXPECT_EQ(plan_arena(chain, INT64_MAX).buffer_bytes, std::vector<std::int64_t>{2048});
}

TEST(Arena, KeepsLivingTenantsAndRivalsApartWithinTheLimit) {
  constexpr std::int64_t limit = 20'000;
  std::minstd_rand random(2);
  std::vector<Tenant> tenants;
  for (int i = 0; i < 300; ++i) {
    tenants.push_back({static_cast<std::int64_t>(random() % 9000), i / 2, i / 2 + static_cast<int>(random() % 9)});
    if (i > 0) tenants.back().rivals = {i - 1};
  }
  const auto [buffer_bytes, places] = plan_arena(tenants, limit);
  for (std::size_t i = 0; i < tenants.size(); ++i) {
    ASSERT_LE(places[i].offset + tenants[i].bytes, buffer_bytes[places[i].buffer]);
    ASSERT_LE(buffer_bytes[places[i].buffer], limit);
    for (std::size_t j = 0; j < i; ++j) {
      if (places[j].buffer != places[i].buffer) continue;
      ASSERT_NE(j, i - 1);
      ASSERT_TRUE(tenants[j].last < tenants[i].first || places[j].offset + tenants[j].bytes <= places[i].offset ||
                  places[i].offset + tenants[i].bytes <= places[j].offset);
    }
  }
}

}  // namespace
}  // namespace tegula::graph
