#include "device/memory_pool.h"

#include <thread>

#include "device_support/fake_device.h"

namespace tegula::backend {
namespace {

struct Pool : testing::Test {
  std::shared_ptr<FakeDevice> device = std::make_shared<FakeDevice>();
  MemoryPool pool{device, {.resting = 8192, .growing = 4096}};
};

TEST_F(Pool, LargeBlocksWasteUnderTwoPercent) {
  for (std::int64_t bytes = 0; bytes < std::int64_t{1} << 40; bytes += bytes / 37 + 1) {
    const std::int64_t size = MemoryPool::block_size(bytes);
    ASSERT_GE(size, std::max<std::int64_t>(bytes, 1));
    ASSERT_EQ(size % 256, 0);
    ASSERT_TRUE(bytes < 1 << 20 || size - bytes < bytes / 50) << bytes;
  }
}

TEST_F(Pool, ReusesABlockOnceItsLastCopyIsGone) {
  std::shared_ptr<Buffer> first = pool.allocate(1000);
  EXPECT_EQ(first.use_count(), 1);
  const Buffer* address = first.get();
  const std::weak_ptr<Buffer> watcher = first;
  const auto second = pool.allocate(1000);
  EXPECT_NE(second.get(), address);
  first.reset();
  EXPECT_EQ(pool.allocate(1020).get(), address);
  EXPECT_TRUE(watcher.expired());
  EXPECT_EQ(device->allocations, 2);
}

TEST_F(Pool, KeepsALargeBlockOnlyWhileThatIsWished) {
  std::shared_ptr<void> wish = pool.keep_idle(1 << 16);
  for (int run = 0; run < 3; ++run) pool.allocate(1 << 16);
  EXPECT_EQ(device->allocations, 1);
  wish.reset();
  EXPECT_EQ(pool.usage().current, 0);
}

TEST_F(Pool, CountsIdleBlocksAndBoundsThem) {
  std::vector<std::shared_ptr<Buffer>> blocks(5);
  for (auto& block : blocks) block = pool.allocate(4096);
  blocks.clear();
  EXPECT_EQ(pool.usage().current, 8192);
  const auto other = pool.allocate(256);
  EXPECT_EQ(pool.usage().current, 4096 + 256);
  pool.allocate(16384);
  EXPECT_EQ(pool.usage().current, 4096 + 256);
  EXPECT_EQ(device->held, 4096 + 256);
  EXPECT_EQ(pool.usage().peak, 16384 + 4096 + 256);
}

TEST_F(Pool, FreesIdleBlocksWhenTheDeviceIsFull) {
  device->capacity = 4096;
  pool.allocate(2048);
  const auto whole = pool.allocate(4096);
  EXPECT_EQ(error_of([&] { pool.allocate(1); }).code(), ErrorCode::out_of_memory);
  EXPECT_EQ(pool.usage().current, 4096);
}

TEST_F(Pool, KeepsToTheMemoryLimit) {
  device->self.options.memory_limit = 4096;
  pool.allocate(2048);
  const auto most = pool.allocate(3072);
  const Error error = error_of([&] { pool.allocate(2048); });
  EXPECT_EQ(error.code(), ErrorCode::out_of_memory);
  EXPECT_STREQ(error.what(), "fake: 2048 more bytes, with 3072 in use, would pass the memory limit of 4096");
  EXPECT_EQ(pool.usage().peak, 3072);
}

TEST_F(Pool, NeverRoundsPastTheLargestBuffer) {
  device->self.target.max_buffer_bytes = 4352;
  const auto block = pool.allocate(4100);
  EXPECT_EQ(device->held, 4352);
  EXPECT_EQ(error_of([&] { pool.allocate(INT64_MAX); }).code(), ErrorCode::out_of_memory);
}

TEST_F(Pool, BlocksMayOutliveIt) {
  auto block = MemoryPool(device).allocate(1);
  EXPECT_EQ(device->held, 256);
  block.reset();
  EXPECT_EQ(device->held, 0);
}

TEST_F(Pool, ThreadsMayShareIt) {
  std::vector<std::jthread> threads(4);
  for (auto& thread : threads) {
    thread = std::jthread([&] {
      for (std::int64_t i = 0; i < 2000; ++i) pool.allocate(i * 37 % 5000);
    });
  }
  threads.clear();
  EXPECT_EQ(pool.usage().current, device->held);
  EXPECT_LE(device->held, 8192);
}

}  // namespace
}  // namespace tegula::backend
