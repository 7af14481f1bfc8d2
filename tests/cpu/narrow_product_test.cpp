// Products of bytes, int16 and bfloat16: with each extension that this processor has, and with models of them.
#include "device/cpu/narrow_product.h"

#include <gtest/gtest.h>

#include <bit>
#include <cstdlib>
#include <cstring>
#include <random>
#include <utility>

#include "core/bits.h"
#include "core/text.h"
#include "cpu/harness.h"
#include "cpu/instruction_models.h"
#include "cpu/targets.h"
#include "device/cpu/host.h"

namespace tegula::test {
namespace {

enum class Order : std::uint8_t { by_rows, by_columns, with_gaps };

/// Integers take their whole range, and often its ends. Floats are small integers, whose sums are exact.
struct Matrix {
  Matrix(Dtype dtype, std::int64_t rows, std::int64_t columns, Order order) : values(rows * columns) {
    const int size = itemsize(dtype);
    strides = order == Order::by_rows      ? cpu::Axes{columns * size, size}
              : order == Order::by_columns ? cpu::Axes{size, rows * size}
                                           : cpu::Axes{(2 * columns + 1) * size, 2 * size};
    bytes.assign((rows - 1) * strides[0] + (columns - 1) * strides[1] + size, std::byte{0xff});
    const int count = dtype == bfloat16 ? 9 : 1 << 8 * size, least = dtype == uint8 ? 0 : -count / 2;
    std::minstd_rand random(rows + 7 * columns);
    for (std::int64_t at = 0; at < rows * columns; ++at) {
      const auto pick = static_cast<int>(random() % (2 * count));
      values[at] = least + (pick < count ? pick : pick % 2 * (count - 1));
      const std::uint32_t bits =
          dtype == bfloat16 ? std::bit_cast<std::uint32_t>(static_cast<float>(values[at])) >> 16 : values[at];
      std::memcpy(&bytes[at / columns * strides[0] + at % columns * strides[1]], &bits, size);
    }
  }

  std::vector<int> values;
  std::vector<std::byte> bytes;
  cpu::Axes strides;
};

/// Between them they pass every edge of the tiles, panels and blocks.
const std::vector<Shape> sizes{{1, 1, 1},      {1, 131, 37},  {3, 70, 19},  {4, 6, 33001},
                               {8, 5, 3},      {9, 33, 7},    {16, 32, 64}, {32, 64, 128},
                               {23, 17, 1031}, {107, 35, 66}, {5, 1061, 6}, {9, 290, 1024}};

constexpr std::array<std::pair<Dtype, Dtype>, 4> byte_pairs{
    {{int8, int8}, {int8, uint8}, {uint8, int8}, {uint8, uint8}}};

void expect_product(const cpu::DotLoop& multiply, Dtype left, Dtype right, const Shape& size, Order a_order,
                    Order b_order) {
  const std::int64_t m = size[0], n = size[1], k = size[2];
  Matrix a(left, m, k, a_order), b(right, k, n, b_order);
  const auto encode = [&](std::uint32_t value) {
    return left == bfloat16 ? std::bit_cast<std::uint32_t>(static_cast<float>(static_cast<int>(value))) : value;
  };
  std::vector<std::uint32_t> got(m * n), want(m * n);
  for (std::int64_t at = 0; at < m * n; ++at) {
    auto total = static_cast<std::uint32_t>(at);
    got[at] = encode(total);
    for (std::int64_t p = 0; p < k; ++p) total += a.values[at / n * k + p] * b.values[p * n + at % n];
    want[at] = encode(total);
  }
  // These are NaNs, which would show through padding that is zero in only one operand.
  static const std::shared_ptr<std::byte> work = cpu::allocate_bytes(cpu::work_bytes);
  std::memset(work.get(), 0xff, cpu::work_bytes);
  multiply({{a.bytes.data(), a.strides},
            {b.bytes.data(), b.strides},
            reinterpret_cast<std::byte*>(got.data()),
            m,
            n,
            k,
            work.get()});
  EXPECT_TRUE(got == want) << str(left, " by ", right, ' ', size, " in the orders ", static_cast<int>(a_order), ' ',
                                  static_cast<int>(b_order));
}

void expect_products(const std::function<cpu::DotLoop(std::int64_t rows)>& find, Dtype left, Dtype right) {
  for (const Shape& size : sizes) {
    for (const Order order : {Order::by_rows, Order::by_columns, Order::with_gaps}) {
      expect_product(find(size[0]), left, right, size, order, order);
    }
    expect_product(find(size[0]), left, right, size, Order::by_rows, Order::by_columns);
  }
}

class NarrowProducts : public testing::TestWithParam<std::int64_t> {
 protected:
  void expect_all_dtypes(const cpu::Extensions& extensions) {
    set_.extensions = extensions;
    std::vector pairs(byte_pairs.begin(), byte_pairs.end());
    pairs.insert(pairs.end(), {{int16, int16}, {bfloat16, bfloat16}});
    for (const auto& [left, right] : pairs) {
      expect_products([&](std::int64_t rows) { return cpu::find_dot(set_, left, right, rows); }, left, right);
    }
  }

  const OnlyTarget only_{GetParam()};
  cpu::InstructionSet set_ = cpu::instruction_set(false);
};

TEST_P(NarrowProducts, AreExactWithoutExtensions) { expect_all_dtypes({}); }

TEST_P(NarrowProducts, AreExactWithVnniAndBf16) {
  if (!set_.extensions.vnni) GTEST_SKIP() << "no VNNI";
  // A processor with AMX has BF16 too, but does not use it.
  expect_all_dtypes({.vnni = true, .bf16 = set_.extensions.bf16 || set_.extensions.amx});
}

TEST_P(NarrowProducts, AreExactWithAmx) {
  if (!set_.extensions.amx) GTEST_SKIP() << "no AMX";
  expect_all_dtypes(set_.extensions);
}

INSTANTIATE_TEST_SUITE_P(, NarrowProducts, testing::ValuesIn(runnable_targets()),
                         [](const auto& info) { return hwy::TargetName(info.param); });

void expect_products(const cpu::MicroKernel& kernel, Dtype left, Dtype right) {
  expect_products([&](std::int64_t) { return cpu::narrow_product(cpu::instruction_set(false), kernel, left, right); },
                  left, right);
}

TEST(NarrowProductModels, AmxIsExact) {
  for (const auto& [left, right] : byte_pairs)
    expect_products(cpu::amx::kernel<TileUnitModel>(left, right), left, right);
  expect_products(cpu::amx::kernel<TileUnitModel>(bfloat16, bfloat16), bfloat16, bfloat16);
  EXPECT_TRUE(TileUnitModel::is_released());
}

TEST(NarrowProductModels, VnniIsExact) {
  for (const auto& [left, right] : byte_pairs) expect_products(vnni_model(left, right), left, right);
}

/// A broadcast has strides of 0, and uint16 does not fit the instruction for int16.
TEST(NarrowDot, TakesBroadcastsAndWraps) {
  using namespace lang;
  constexpr std::int64_t side = 20, k = 40000;
  for (const auto& [dtype, value] : {std::pair{int8, -128}, {uint8, 255}, {int16, -32768}, {uint16, 65535}}) {
    Cpu cpu;
    std::vector<std::int32_t> got(side * side);
    const Operand result = cpu.bind(got, int32, {side, side});
    cpu.run({},
            [&] { store(output(result), {0, 0}, dot(full({side, k}, value, dtype), full({k, side}, value, dtype))); });
    EXPECT_EQ(got, std::vector(side * side, static_cast<std::int32_t>(k * value * value))) << to_string(dtype);
  }
}

TEST(CpuExtensions, CanBeDisabledByName) {
  setenv("TEGULA_CPU_DISABLE", "AMX,VNNI,BF16", 1);
  EXPECT_EQ(to_string(cpu::instruction_set(false).extensions), "");
  setenv("TEGULA_CPU_DISABLE", "AMX,SSE", 1);
  EXPECT_THROW(Cpu(), Error);
  unsetenv("TEGULA_CPU_DISABLE");
}

}  // namespace
}  // namespace tegula::test
