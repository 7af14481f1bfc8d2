// A kernel of your own and a fused function, on any device, checked against plain loops. Needs no download.
//
//   example_kernel [DEVICE]
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <exception>
#include <functional>
#include <numbers>
#include <vector>

#include "tegula/tegula.h"

namespace tg = tegula;
using namespace tg::lang;

namespace {

// Ordinary C++ that runs once, to record what one block does. Tiles may overhang the matrices.
void matmul_relu(const View& a, const View& b, const View& c) {
  const Tile row = block_id(0) * 128, col = block_id(1) * 128;
  Tile sum = zeros({128, 128}, tg::float32);
  for (const Tile& k : range(0, a.shape(1), 32)) {
    sum = dot(load(a, {row, k}, {128, 32}), load(b, {k, col}, {32, 128}), sum);
  }
  store(c, {row, col}, maximum(sum, 0));
}

// Compares `got` with `finish` of each element of a · b.
bool report(const char* name, const tg::Tensor& got, const tg::Tensor& a, const tg::Tensor& b,
            const std::function<double(double)>& finish) {
  const std::vector<float> left = a.to_vector<float>(), right = b.to_vector<float>(), values = got.to_vector<float>();
  const std::int64_t depth = a.shape(1), columns = b.shape(1);
  double error = 0, norm = 0;
  for (std::int64_t i = 0; i < got.size(); ++i) {
    double product = 0;
    for (std::int64_t k = 0; k < depth; ++k) {
      product += double{left[i / columns * depth + k]} * right[k * columns + i % columns];
    }
    error = std::hypot(error, values[i] - finish(product));
    norm = std::hypot(norm, finish(product));
  }
  const bool right_result = error < 1e-5 * norm;
  std::printf("%s: relative error %.1e, %s\n", name, error / norm, right_result ? "correct" : "WRONG");
  return right_result;
}

}  // namespace

int main(int argc, char** argv) try {
  const tg::Device device = tg::device(argc > 1 ? argv[1] : "auto");
  std::printf("on %s (%s)\n", device.name().c_str(), device.description().c_str());

  const std::int64_t m = 200, k = 100, n = 300;
  const std::vector<tg::Tensor> keys = tg::random::split(tg::random::key(0, device));
  const tg::Tensor a = tg::random::normal(keys[0], {m, k}), b = tg::random::normal(keys[1], {k, n});

  const auto [c] = tg::launch(matmul_relu, {(m + 127) / 128, (n + 127) / 128}, a, b, tg::out({m, n}, tg::float32));
  const bool kernel_right = report("matmul_relu", c, a, b, [](double x) { return std::max(x, 0.0); });

  // The product, the sum and the activation become one kernel.
  const auto block = tg::jit([&](const tg::Tensor& x) { return tg::gelu(tg::matmul(x, b) + 1); });
  const bool block_right = report("gelu(matmul(x, b) + 1)", block(a), a, b,
                                  [](double x) { return (x + 1) * std::erfc(-(x + 1) / std::numbers::sqrt2) / 2; });
  std::printf("launches for that function: %d\n", static_cast<int>(block.explain(a).launches));
  return kernel_right && block_right ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
