#include <filesystem>
#include <random>

#include "device/cuda/compiler.h"
#include "device/disk_cache.h"
#include "device_support/fake_device.h"

namespace tegula::cuda {
namespace {

constexpr const char* fill = R"(extern "C" __global__ void kernel(float* out) { out[threadIdx.x] = 1; })";

Diagnostics diagnose(const std::string& source) { return Diagnostics::parse(compile(source, {90}).log); }

TEST(CudaCompiler, OnlyHopperGetsItsOwnInstructions) {
  EXPECT_EQ(Architecture{90}.name(), "sm_90a");
  EXPECT_EQ(Architecture{90}.target().matrix_unit, MatrixUnit::warpgroup);
  for (const Architecture other : {Architecture{80}, {90, true}, {100}}) {
    EXPECT_EQ(other.name(), str("sm_", other.capability));
    EXPECT_EQ(other.target().matrix_unit, MatrixUnit::warp);
    EXPECT_FALSE(other.target().bulk_copy);
  }
}

TEST(CudaCompiler, GivesTheSameCubinAndLogFromItsCache) {
  const std::string folder = str(testing::TempDir(), "tegula-cubins-", std::random_device()());
  backend::DiskCache cache(folder);
  const Cubin fresh = compile(fill, {80}, &cache);
  const Cubin cached = compile(fill, {80}, &cache);
  EXPECT_TRUE(fresh.image.starts_with("\177ELF"));
  EXPECT_EQ(cached.image, fresh.image);
  EXPECT_EQ(cached.log, fresh.log);
  EXPECT_NE(compile(fill, {90}, &cache).image, fresh.image);
  EXPECT_GT(Diagnostics::parse(fresh.log).registers, 0);
  EXPECT_TRUE(Diagnostics::parse(fresh.log).clean());
  EXPECT_EQ(std::filesystem::remove_all(folder), 4);
}

TEST(CudaCompiler, AnErrorCarriesTheLog) {
  const Error error = backend::error_of([] { compile("int x = nowhere;", {80}); });
  EXPECT_EQ(error.code(), ErrorCode::internal);
  EXPECT_NE(std::string(error.what()).find("nowhere"), std::string::npos);
}

TEST(CudaCompiler, SeesSpills) {
  const Diagnostics found = diagnose(R"(
    extern "C" __global__ void __launch_bounds__(1024, 2) kernel(volatile float* data) {
      float kept[64];
      _Pragma("unroll") for (int i = 0; i < 64; ++i) kept[i] = data[i];
      _Pragma("unroll") for (int i = 0; i < 64; ++i) data[i] = kept[63 - i];
    })");
  EXPECT_GT(found.spill_bytes, 0);
  EXPECT_FALSE(found.clean());
}

TEST(CudaCompiler, SeesAnIgnoredRegisterLimit) {
  EXPECT_TRUE(
      diagnose(R"(extern "C" __global__ void kernel() { asm volatile("setmaxnreg.dec.sync.aligned.u32 40;"); })")
          .setmaxnreg_ignored);
}

TEST(CudaCompiler, SeesSerializedProducts) {
  // The accumulator is read before the wait.
  EXPECT_TRUE(diagnose(R"(
    extern "C" __global__ void kernel(volatile float* out, unsigned long long a) {
      float d[4] = {};
      asm volatile("wgmma.fence.sync.aligned;");
      _Pragma("unroll") for (int i = 0; i < 2; ++i) {
        asm volatile("wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0, %1, %2, %3}, %4, %4, 1, 1, 1, 0, 0;"
                     : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "l"(a));
        out[i] = d[0];
      }
      asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;");
      out[2] = d[1];
    })")
                  .wgmma_serialized);
}

}  // namespace
}  // namespace tegula::cuda
