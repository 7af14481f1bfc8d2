#include <gtest/gtest.h>

#include <filesystem>

#include "device/kernel_cache.h"
#include "tegula/launch.h"
#include "tegula/ops.h"

namespace tegula {
namespace {

Device tuning(const char* name, const std::string& folder) {
  return device(name, {.cache_folder = folder, .autotune = true});
}

TEST(Tuner, SearchesOnceAndKeepsItsChoice) {
  const std::string folder = testing::TempDir() + "tegula-tuner-test";
  std::filesystem::remove_all(folder);
  const auto multiply = [](const Device& device) {
    const Tensor a = reshape(arange(70 * 50, {.dtype = float32, .device = device}), {70, 50});
    const std::vector<float> sums = matmul(a, ones({50, 90}, {.device = device})).to_vector<float>();
    for (int i = 0; i < 70 * 90; ++i) ASSERT_EQ(sums[i], i / 90 * 2500 + 1225);
  };
  multiply(tuning("cpu", folder));
  EXPECT_GT(tuning("cpu", folder).kernels().compilations(), 6);

  // The same folder by another name, so that nothing is known but what is on disk.
  const Device later = tuning("cpu", folder + "/.");
  multiply(later);
  EXPECT_LE(later.kernels().compilations(), 3);
  std::filesystem::remove_all(folder);
}

TEST(Tuner, AKernelWithAtomicsGivesTheResultOfOneRun) {
  using namespace lang;
  const Device gpu = tuning("webgpu", "");
  const auto add_product = [](const View& x, const View& total) {
    const Tile tile = load(x, {0, 0}, {16, 4});
    atomic_add({total, {0, 0}}, dot(tile, transpose(tile)));
  };
  const Tensor x = ones({16, 4}, {.device = gpu});
  const auto [total] = launch(add_product, {3}, x, inout(ones({16, 16}, {.device = gpu})));
  EXPECT_EQ(total.to_vector<float>(), std::vector<float>(256, 13));
  EXPECT_GT(gpu.kernels().compilations(), 4);
}

TEST(Tuner, TakesAWhileUnlessItsConditionComesFromMemory) {
  using namespace lang;
  const Device gpu = tuning("webgpu", "");
  const auto add_squares = [](const View& x, const View& y, bool steps_by_data) {
    Tile total = zeros({4, 4}, float32), k = block_id(0);
    while_([&] { return k < x.shape(1); },
           [&] {
             const Tile tile = load(x, {0, k}, {4, 4});
             total = dot(tile, transpose(tile), total);
             k += steps_by_data ? astype(4 * load(x, {0, 0}), int32) : 4;
           });
    store(y, {0, 0}, total);
  };
  const Tensor x = asarray(std::vector<float>(32, 1), {4, 8}, {.device = gpu});
  for (const bool steps_by_data : {false, true}) {
    const auto before = gpu.kernels().compilations();
    const auto [y] = launch(add_squares, {1}, x, out({4, 4}, float32), steps_by_data);
    EXPECT_EQ(y.to_vector<float>(), std::vector<float>(16, 8));
    EXPECT_EQ(gpu.kernels().compilations() - before > 2, !steps_by_data);
  }
}

TEST(Tuner, LeavesAKernelThatWouldSkipItsWorkOnZeros) {
  using namespace lang;
  const Device gpu = tuning("webgpu", "");
  const auto square_if_positive = [](View x, View y) {
    if_(load(x, {0, 0}) > 0, [&] {
      const Tile tile = load(x, {0, 0}, {8, 4});
      store(y, {0, 0}, dot(tile, transpose(tile)));
    });
  };
  const Tensor x = asarray(std::vector<float>(32, 1), {8, 4}, {.device = gpu});
  const auto before = gpu.kernels().compilations();
  const auto [y] = launch(square_if_positive, {1}, x, out({8, 8}, float32));
  EXPECT_EQ(y.to_vector<float>(), std::vector<float>(64, 4));
  EXPECT_LE(gpu.kernels().compilations() - before, 2);
}

}  // namespace
}  // namespace tegula
