#include <algorithm>

#include "codegen/codegen.h"
#include "device/checks.h"
#include "device/memory_pool.h"
#include "device_support/fake_device.h"

namespace tegula {
namespace {

using backend::error_of;

TEST(Registry, TheSameNameAndOptionsGiveTheSameDevice) {
  EXPECT_EQ(device("cpu"), Device("cpu:0"));
  EXPECT_EQ(device("cpu:0").name(), "cpu");
  EXPECT_NE(device("cpu"), device("cpu", {.threads = 1}));
  EXPECT_EQ(device("auto"), devices().front());
  EXPECT_FALSE(device("auto").target().emulated);
}

TEST(Registry, RefusesBadNamesAndOptions) {
  for (const char* name : {"", "gpu", "cuda:", "cuda:-1", "cuda:1x", "auto:0", "cpu:99999999999"}) {
    EXPECT_EQ(error_of([&] { device(name); }).code(), ErrorCode::invalid_argument) << name;
  }
  for (const char* name : {"cpu:1", "cuda:99", "vulkan:99", "webgpu:99"}) {
    EXPECT_EQ(error_of([&] { device(name); }).code(), ErrorCode::unavailable) << name;
  }
  EXPECT_EQ(error_of([] { device("auto", {.threads = -1}); }).code(), ErrorCode::invalid_argument);
  EXPECT_EQ(error_of([] { device("cpu", {.memory_limit = -1}); }).code(), ErrorCode::invalid_argument);
}

TEST(Registry, EachBackEndIsPresentOrMissingForAReason) {
  const std::vector<MissingBackend> missing = missing_backends();
  for (const char* name : {"cpu", "cuda", "vulkan", "webgpu"}) {
    const bool present = std::ranges::any_of(devices(), [&](const Device& d) { return d.name().starts_with(name); });
    EXPECT_NE(present, std::ranges::count(missing, name, &MissingBackend::name) == 1) << name;
  }
  for (const MissingBackend& backend : missing) EXPECT_NE(backend.reason, "");
}

TEST(Registry, ADeviceReportsItsPool) {
  const Device limited = device("cpu", {.memory_limit = 4096});
  const auto block = limited.pool().allocate(4096);
  EXPECT_EQ(limited.memory_usage().current, 4096);
  EXPECT_EQ(error_of([&] { limited.pool().allocate(1); }).code(), ErrorCode::out_of_memory);
}

TEST(Checks, AReportBecomesItsMessage) {
  backend::CheckTable table;
  const std::uint32_t first = table.add({"one", "two"});
  const std::uint32_t second = table.add({"index {} is outside {}"});
  EXPECT_EQ(table.add({"one", "two"}), first);
  EXPECT_STREQ(table.error({first + 1}).what(), "two");
  const Error error = table.error({second, {0xfffffffd, 0xffffffff, 0, 1}});
  EXPECT_EQ(error.code(), ErrorCode::out_of_range);
  EXPECT_STREQ(error.what(), "index -3 is outside 4294967296");
  EXPECT_EQ(table.error({second + 1}).code(), ErrorCode::internal);
}

}  // namespace
}  // namespace tegula
