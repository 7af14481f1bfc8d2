#include "formats/block_scaled.h"

#include <array>
#include <cmath>
#include <random>

#include "core/bits.h"
#include "core/extent.h"
#include "fixtures.h"
#include "tegula/ops.h"

namespace tegula {
namespace {

template <class T>
StoredTensor stored(Dtype dtype, const Shape& shape, std::vector<T> elements = {}) {
  elements.resize(element_count(shape));
  const auto owner = std::make_shared<std::vector<T>>(std::move(elements));
  return {dtype, shape, FileBytes(std::as_bytes(std::span(*owner)), owner)};
}

std::vector<std::uint8_t> random_bytes(std::int64_t count, int first, int end) {
  std::minstd_rand random(count);
  std::vector<std::uint8_t> bytes(count);
  for (std::uint8_t& byte : bytes) byte = first + random() % (end - first);
  return bytes;
}

/// Of two experts. The product is that of the second.
void expect_weights(const StoredTensor& tensor, const std::vector<float>& want) {
  const Device cpu = device("cpu");
  EXPECT_EQ(to_tensor(tensor, cpu).to_vector<float>(), want);
  const std::int64_t n = tensor.shape[1], k = tensor.shape[2];
  const Tensor x = reshape(arange(k, {.dtype = float32, .device = cpu}), {1, k});
  const auto got =
      tensor::grouped_linear(x, to_planes(tensor, cpu), ones({1}, {.dtype = int32, .device = cpu})).to_vector<float>();
  for (std::int64_t row = 0; row < n; ++row) {
    double sum = 0, size = 0;
    for (std::int64_t i = 0; i < k; ++i) {
      const double term = static_cast<double>(i) * want[(n + row) * k + i];
      sum += term;
      size += std::abs(term);
    }
    ASSERT_NEAR(got[row], sum, 1e-6 * size) << "row " << row;
  }
}

TEST(BlockScaled, Fp8InBlocksThatTheEdgesCut) {
  constexpr std::int64_t n = 11, k = 300;
  for (const Dtype dtype : {float8_e4m3fn, float8_e5m2}) {
    for (const auto [rows, columns] : {std::array<std::int64_t, 2>{4, 128}, {1, 96}, {1, k}, {n, k}}) {
      const Shape blocks{2, ceil_div(n, rows), ceil_div(k, columns)};
      const std::vector<std::uint8_t> codes = random_bytes(2 * n * k, 128, 250);
      std::vector<std::uint16_t> scales(element_count(blocks));
      for (std::size_t i = 0; i < scales.size(); ++i) scales[i] = to_bits(i + 1, bfloat16);
      std::vector<float> want;
      for (std::int64_t i = 0; i < 2 * n * k; ++i) {
        const std::int64_t block = (i / k / n * blocks[1] + i / k % n / rows) * blocks[2] + i % k / columns;
        want.push_back(from_bits(codes[i], dtype).to<float>() * static_cast<float>(block + 1));
      }
      expect_weights(
          block_scaled_fp8("w", stored(dtype, {2, n, k}, codes), stored(bfloat16, blocks, scales), {rows, columns}),
          want);
    }
  }
}

TEST(BlockScaled, Mxfp4HasItsFirstCodeInTheLowBits) {
  constexpr std::int64_t n = 5, groups = 3;
  constexpr std::array<float, 8> magnitudes{0, 0.5, 1, 1.5, 2, 3, 4, 6};
  const std::vector<std::uint8_t> codes = random_bytes(2 * n * groups * 16, 0, 256);
  const std::vector<std::uint8_t> scales = random_bytes(2 * n * groups, 120, 135);
  std::vector<float> want;
  for (std::size_t i = 0; i < 2 * codes.size(); ++i) {
    const int code = codes[i / 2] >> (i % 2 * 4) & 15;
    want.push_back(std::ldexp(code < 8 ? magnitudes[code] : -magnitudes[code - 8], scales[i / 32] - 127));
  }
  expect_weights(
      block_scaled_mxfp4("w", stored(uint8, {2, n, groups, 16}, codes), stored(uint8, {2, n, groups}, scales)), want);
}

TEST(BlockScaled, ScalesThatDoNotFitAreRefused) {
  const StoredTensor codes = stored<std::uint8_t>(float8_e4m3fn, {130, 64}), scales = stored<float>(float32, {1, 2});
  EXPECT_TRUE(fails_with(ErrorCode::invalid_file, "must have shape [2, 1], not [1, 2]",
                         [&] { block_scaled_fp8("w", codes, scales, {128, 128}); }));
  EXPECT_TRUE(fails_with(ErrorCode::unsupported, "w has blocks of 128 by 48",
                         [&] { block_scaled_fp8("w", codes, scales, {128, 48}); }));
  EXPECT_TRUE(
      fails_with(ErrorCode::invalid_file, "matrices of FP8", [&] { block_scaled_fp8("w", scales, scales, {1, 2}); }));
  EXPECT_TRUE(fails_with(ErrorCode::invalid_file, "not uint8[4, 2, 16] and uint8[4, 3]", [&] {
    block_scaled_mxfp4("w", stored<std::uint8_t>(uint8, {4, 2, 16}), stored<std::uint8_t>(uint8, {4, 3}));
  }));
}

}  // namespace
}  // namespace tegula
