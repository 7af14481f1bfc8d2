// Numbers in kernels of C++, whose loops capture variables before it is known which of them change.
#include "harness.h"

namespace tegula::test {
namespace {

using lang::Tile;
using lang::View;

TEGULA_ON_EACH_DEVICE(KernelNumbers);

void add_differences(const View& x, const Tile& a, const Tile& b, const View& y) {
  Tile total = lang::zeros({}, x.dtype());
  Tile power = b - a;
  for (const Tile i : lang::range(x.shape(0))) {
    total += lang::load(x, {i}) * (b - a);
    power = power * lang::load(x, {i});
  }
  lang::store(y, {0}, total);
  lang::store(y, {1}, power);
}

TEST_P(KernelNumbers, KeepTheirValuesWithinLoops) {
  const auto run = [](const Tensor& x, const auto& a, const auto& b) {
    return launch(add_differences, {1}, x, a, b, out({2}, x.dtype()))[0];
  };
  const auto traced = jit([&](const Tensor& x, const Tensor& a, const Tensor& b) { return run(x, a, b); });
  const Tensor x = list<float>({2, 2});
  EXPECT_EQ(run(x, 1.7e9, 1.7e9 + 30).to_vector<float>(), (std::vector<float>{120, 120}));
  EXPECT_EQ(traced(x, 0.5, 30.5).to_vector<float>(), (std::vector<float>{120, 120}));
  if (!here().target().has_float64) return;
  EXPECT_EQ(run(astype(x, float64), 0.0, 0.1).to_vector<double>(), (std::vector{0.4, 0.4}));
  EXPECT_EQ(traced(astype(x, float64), 0.0, 0.1).to_vector<double>(), (std::vector{0.4, 0.4}));
}

TEST_P(KernelNumbers, AProductOfBytesIsAnInt32) {
  const auto square = [](const View& a, const View& c) {
    const Tile tile = lang::load(a, {0, 0}, {16, 16});
    Tile total = lang::zeros({16, 16}, int32);
    total += lang::dot(tile, tile);
    lang::store(c, {0, 0}, lang::dot(tile, tile, total));
  };
  const Tensor a = full({16, 16}, 100, {.dtype = int8, .device = here()});
  EXPECT_EQ(launch(square, {1}, a, out({16, 16}, int32))[0].to_vector<int>(), std::vector(256, 320'000));
}

}  // namespace
}  // namespace tegula::test
