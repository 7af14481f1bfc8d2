// A device that is lost, and threads that share one.
#include <thread>

#include "device/webgpu/device.h"
#include "tensor/harness.h"

namespace tegula::test {
namespace {

TEST(Faults, TheNameOfALostDeviceOpensANewOne) {
  if (backend::count_webgpu_devices() == 0) GTEST_SKIP() << "no WebGPU adapter";
  const DeviceOptions options{.memory_limit = 12'345'678};  // So that no other test has this device.
  const Device gpu = device("webgpu", options);
  const auto twice = jit([](const Tensor& x) { return x + x; });
  const Tensor old = stored(arange(3, {int32, gpu}));
  ASSERT_EQ(twice(old).to_vector<int>(), (std::vector{0, 2, 4}));

  wgpuDeviceDestroy(dynamic_cast<backend::webgpu::WebGpuDevice&>(*gpu.backend()).context().device());
  expect_error([&] { twice(old).to_vector<int>(); }, ErrorCode::device_lost, "webgpu:0");
  expect_error([&] { old.to_vector<int>(); }, ErrorCode::device_lost, "lost");
  expect_error([&] { (old * 3).to_vector<int>(); }, ErrorCode::device_lost, "lost");
  expect_error([&] { asarray(std::vector{1}, {1}, {.device = gpu}); }, ErrorCode::device_lost, "lost");
  expect_error([&] { synchronize(gpu); }, ErrorCode::device_lost, "lost");

  const Tensor fresh = arange(3, {int32, device("webgpu", options)});
  EXPECT_EQ(twice(fresh).to_vector<int>(), (std::vector{0, 2, 4}));
  expect_error([&] { add(old, fresh); }, ErrorCode::device_lost, "lost");
}

TEGULA_ON_EACH_DEVICE(Threads);

// Lazy tensors, traces, donation and the pool, all at once.
TEST_P(Threads, ShareEverything) {
  const auto total = jit([](const Tensor& x, const Tensor& y) { return sum(x) + sum(y); });
  const auto on_four_threads = [](const std::function<void(int)>& work) {
    std::vector<std::jthread> threads;
    threads.reserve(4);
    for (int thread = 0; thread < 4; ++thread) threads.emplace_back(work, thread);
  };
  for (int round = 0; round < 20; ++round) {
    const Tensor shared = ones({16}, {int32, here()}) * round;
    const Tensor next = shared + 1;
    on_four_threads([&](int thread) {
      const int length = 16 * (1 + (round + thread) % 5);
      Tensor own = asarray(std::vector(length, thread), {length}, {.device = here()});
      own = own + 1;
      EXPECT_EQ(total(thread % 2 == 0 ? shared : next, own).item<int>(),
                16 * (round + thread % 2) + length * (thread + 1));
      EXPECT_EQ((next - shared).to_vector<int>(), std::vector(16, 1));
      synchronize(here());
    });
  }
}

}  // namespace
}  // namespace tegula::test
