// Kernels with effects, as operators: atomics and print.
#include <algorithm>
#include <cmath>

#include "harness.h"

namespace tegula::test {
namespace {

using lang::Tile;
using lang::View;

TEGULA_ON_EACH_DEVICE(Effects);

std::string printed(const std::function<void()>& action) {
  testing::internal::CaptureStdout();
  action();
  return testing::internal::GetCapturedStdout();
}

TEST_P(Effects, AtomicsRunOnceHoweverTheProgramWasUsedBefore) {
  const auto count = jit([](const Tensor& start) {
    return launch([](const View& total) { lang::atomic_add(total, 1); }, {100}, inout(start))[0];
  });
  const Tensor start = list<int>({5, 6});
  count.explain(start);
  profile([&] { stored(count(start)); });
  for (int run = 0; run < 3; ++run) EXPECT_EQ(count(start).to_vector<int>(), (std::vector{105, 106}));
  EXPECT_EQ(start.to_vector<int>(), (std::vector{5, 6}));
}

TEST_P(Effects, PrintShowsEachDtypeAndShapeAtEachRun) {
  const auto kernel = [](const View& x, const View&) {
    const Tile values = lang::load(x, {0}, {3});
    lang::print("x = {}, halved {}", {values, lang::astype(values / 2, float16)});
    for (const Tile step : lang::range(2)) lang::print("step", {step, step == 1});
    lang::print("{}!", {lang::astype(lang::iota({2, 3}, 1), int64) * -5'000'000'000});
    lang::print("", {lang::full({}, -3, int8), 0.1});
  };
  const auto show = jit([&](const Tensor& x) { return launch(kernel, {1}, x, out({1}, int32, 0))[0]; });
  const Tensor x = list<float>({1.5, -2, INFINITY});
  for (int run = 0; run < 3; ++run) {
    EXPECT_EQ(printed([&] { show(x).to_vector<int>(); }),
              "x = [1.5, -2, inf], halved [0.75, -1, inf]\nstep 0 false\nstep 1 true\n"
              "[[0, -5000000000, -10000000000], [0, -5000000000, -10000000000]]!\n-3 0.1\n");
  }
  EXPECT_EQ(printed([&] { (x + 1).to_vector<float>(); }), "");
}

TEST_P(Effects, PrintGivesALineForEachBlockUntilTheLogIsFull) {
  const auto kernel = [](const View&) { lang::print("{}", {lang::full({63}, lang::block_id(0), int32)}); };
  const auto lines = [&](int blocks) {
    return printed([&] { launch(kernel, {blocks}, inout(list<int>({0})))[0].template to_vector<int>(); });
  };
  const std::string all = lines(20'000);
  EXPECT_EQ(std::ranges::count(all, '['), (1 << 14) - 1);
  EXPECT_TRUE(all.ends_with("]\n(the kernels' log is full, and further lines were dropped)\n"));
  const std::string few = lines(5);
  EXPECT_EQ(std::ranges::count(few, '\n'), 5);
  for (const char block : {'0', '1', '2', '3', '4'}) EXPECT_EQ(std::ranges::count(few, block), 63);
}

TEST_P(Effects, PrintIsShownBeforeAFailedCheck) {
  const auto kernel = [](const View& x) {
    lang::print("about to fail");
    lang::check(lang::load(x, {0}) != 0, "it is zero");
  };
  const auto run = [&] { launch(kernel, {1}, inout(list<int>({0})))[0].template to_vector<int>(); };
  EXPECT_EQ(printed([&] { expect_error(run, ErrorCode::out_of_range, "it is zero"); }), "about to fail\n");
}

}  // namespace
}  // namespace tegula::test
