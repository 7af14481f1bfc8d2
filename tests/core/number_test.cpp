// Dtypes, and values as bits.
#include <gtest/gtest.h>

#include <array>
#include <bit>
#include <cmath>
#include <vector>

#include "core/bits.h"
#include "tegula/error.h"

namespace tegula {
namespace {

TEST(Bits, EveryHalfSurvivesARoundTrip) {
  for (const Dtype dtype : {float16, bfloat16}) {
    for (std::uint64_t bits = 0; bits < 0x10000; ++bits) {
      const auto value = from_bits(bits, dtype).to<double>();
      ASSERT_EQ(to_bits(value, dtype), std::isnan(value) ? 0x7fff : bits);
    }
  }
}

TEST(Bits, Bfloat16IsTheTopOfFloat32) {
  for (std::uint32_t bits = 0; bits <= 0x7f80; ++bits) {
    ASSERT_EQ(from_bits(bits, bfloat16).to<float>(), std::bit_cast<float>(bits << 16));
  }
}

TEST(Bits, HalvesRoundToNearestEven) {
  EXPECT_EQ(to_bits(1, float16), 0x3c00);
  EXPECT_EQ(to_bits(2049, float16), to_bits(2048, float16));
  EXPECT_EQ(to_bits(2051, float16), to_bits(2052, float16));
  EXPECT_EQ(to_bits(65519, float16), 0x7bff);
  EXPECT_EQ(to_bits(65520, float16), 0x7c00);
  EXPECT_EQ(to_bits(-1e300, float16), 0xfc00);
  EXPECT_EQ(to_bits(0x1p-25, float16), 0);
  EXPECT_EQ(to_bits(0x1.8p-24, float16), 2);
  EXPECT_EQ(to_bits(0x1.01p0, bfloat16), 0x3f80);
  EXPECT_EQ(to_bits(0x1.03p0, bfloat16), 0x3f82);
}

TEST(Bits, IntegersWrapAndFloatsSaturate) {
  EXPECT_EQ(to_bits(300, uint8), 44);
  EXPECT_EQ(to_bits(-1, int16), 0xffff);
  EXPECT_EQ(from_bits(0x80, int8).to<int>(), -128);
  EXPECT_EQ(to_bits(300.0, uint8), 255);
  EXPECT_EQ(to_bits(-0.9, uint8), 0);
  EXPECT_EQ(to_bits(-2.9, int8), 0xfe);
  EXPECT_EQ(to_bits(0x1p63, int64), INT64_MAX);
  EXPECT_EQ(to_bits(1e30, uint64), UINT64_MAX);
  EXPECT_EQ(to_bits(std::nan(""), int32), 0);
  EXPECT_EQ(to_bits(std::nan(""), bool_), 1);
  EXPECT_EQ(to_bits(256, bool_), 1);
}

TEST(Bits, KnowsEachDtypesEnds) {
  EXPECT_EQ(lowest(int64).to<std::int64_t>(), INT64_MIN);
  EXPECT_EQ(highest(uint64).to<std::uint64_t>(), UINT64_MAX);
  EXPECT_EQ(lowest(uint8).to<int>(), 0);
  EXPECT_EQ(highest(bool_).to<int>(), 1);
  EXPECT_EQ(to_bits(lowest(float16), float16), 0xfc00);
}

TEST(Dtypes, MeetAsInTheArrayApiAndPyTorch) {
  const std::vector<std::array<Dtype, 3>> cases{
      {bool_, bool_, bool_},        {bool_, uint8, uint8},        {int8, int32, int32},
      {int8, uint8, int16},         {int16, uint16, int32},       {int8, uint32, int64},
      {int64, uint8, int64},        {uint8, uint64, uint64},      {int64, float16, float16},
      {float16, bfloat16, float32}, {bfloat16, float32, float32}, {float32, float64, float64}};
  for (const auto& [a, b, want] : cases) {
    EXPECT_EQ(result_type(a, b), want);
    EXPECT_EQ(result_type(b, a), want);
  }
  EXPECT_THROW(result_type(int8, uint64), Error);
}

TEST(Dtypes, ParseTheirNames) {
  for (const Dtype dtype : {bool_, int8, uint64, bfloat16, float64}) EXPECT_EQ(parse_dtype(to_string(dtype)), dtype);
  EXPECT_THROW(parse_dtype("float8"), Error);
}

}  // namespace
}  // namespace tegula
