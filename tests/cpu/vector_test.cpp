// The vector loops, in the best instruction set and in the baseline.
#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <limits>
#include <numeric>
#include <random>

#include "core/bits.h"
#include "cpu/harness.h"

namespace tegula::test {
namespace {

using namespace lang;

class CpuVectors : public testing::TestWithParam<bool> {
 protected:
  template <class To, class From>
  std::vector<To> map(std::vector<From> x, Dtype from, Dtype to, const std::function<Tile(const Tile&)>& function) {
    constexpr std::int64_t length = 1003;  // Ends within a vector.
    std::vector<To> y(x.size());
    const Operand in = cpu_.bind(x, from, {std::ssize(x)});
    const Operand out = cpu_.bind(y, to, {std::ssize(x)});
    cpu_.run({ceil_div(std::ssize(x), length)}, [&] {
      const Tile start = block_id(0) * length;
      store(output(out), {start}, function(load(input(in), {start}, {length})));
    });
    return y;
  }

  template <class Bits>
  void expect_product(Dtype dtype, std::int64_t m, std::int64_t n, std::int64_t k, int order);

 private:
  Cpu cpu_{{.threads = 1, .baseline = GetParam()}};
};

/// Every exponent and sign, with the ties of both halves and their neighbours.
std::vector<float> spread_of_floats() {
  std::vector<float> x;
  for (std::uint32_t top = 0; top < 1 << 16; ++top) {
    for (const std::uint32_t rest : {0, 0x1000, 0x1001, 0x8000, 0xffff})
      x.push_back(std::bit_cast<float>(top << 16 | rest));
  }
  return x;
}

bool agree(float got, double want, double tolerance) {
  const auto rounded = static_cast<float>(want);
  if (std::isnan(want)) return std::isnan(got);
  if (got == rounded) return std::signbit(got) == std::signbit(rounded);
  return std::abs(got - want) <= tolerance * std::abs(want) + std::numeric_limits<float>::min() && std::isfinite(want);
}

TEST_P(CpuVectors, MathsHoldsOverTheWholeRange) {
  struct Function {
    const char* name;
    Tile (*tile)(const Tile&);
    double (*exact)(double);
  };
  const std::vector<float> x = spread_of_floats();
  for (const auto& [name, tile, exact] : std::initializer_list<Function>{{"exp", lang::exp, std::exp},
                                                                         {"exp2", lang::exp2, std::exp2},
                                                                         {"log", lang::log, std::log},
                                                                         {"tanh", lang::tanh, std::tanh},
                                                                         {"erf", lang::erf, std::erf},
                                                                         {"floor", lang::floor, std::floor},
                                                                         {"ceil", lang::ceil, std::ceil},
                                                                         {"trunc", lang::trunc, std::trunc},
                                                                         {"round", lang::round, std::nearbyint}}) {
    const std::vector<float> y = map<float>(x, float32, float32, tile);
    std::size_t i = 0;
    while (i < x.size() && agree(y[i], exact(x[i]), 5e-7)) ++i;
    EXPECT_EQ(i, x.size()) << name << "(" << x[i] << ") gave " << y[i];
  }
  const std::vector<float> y = map<float>(x, float32, float32, [](const Tile& t) { return fast_exp2(-abs(t)); });
  for (std::size_t i = 0; i < x.size(); ++i) ASSERT_TRUE(agree(y[i], std::exp2(-std::abs(double{x[i]})), 5e-7)) << x[i];
}

TEST_P(CpuVectors, HalvesConvertExactly) {
  const auto same = [](const Tile& x) { return x; };
  const std::vector<float> floats = spread_of_floats();
  std::vector<std::uint16_t> halves(1 << 16);
  std::iota(halves.begin(), halves.end(), 0);
  for (const Dtype half : {float16, bfloat16}) {
    const auto value = [&](std::uint64_t bits) { return from_bits(bits, half).to<double>(); };
    const auto narrowed = map<std::uint16_t>(floats, float32, half, same);
    for (std::size_t i = 0; i < floats.size(); ++i) {
      ASSERT_TRUE(std::isnan(floats[i]) ? std::isnan(value(narrowed[i])) : narrowed[i] == to_bits(floats[i], half))
          << floats[i] << " as " << to_string(half) << " has the bits " << narrowed[i];
    }
    const auto widened = map<float>(halves, half, float32, same);
    for (const std::uint16_t bits : halves) ASSERT_TRUE(agree(widened[bits], value(bits), 0)) << bits;
  }
}

/// The bits of `order` say which of the operands is stored by columns.
template <class Bits>
void CpuVectors::expect_product(Dtype dtype, std::int64_t m, std::int64_t n, std::int64_t k, int order) {
  std::minstd_rand random(m + n + k);
  std::vector<int> values((m + n) * k);
  for (int& value : values) value = static_cast<int>(random() % 9) - 4;
  const auto encode = [&](std::int64_t first, std::int64_t count) {
    std::vector<Bits> bits(count);
    for (std::int64_t i = 0; i < count; ++i) bits[i] = static_cast<Bits>(to_bits(values[first + i], dtype));
    return bits;
  };
  std::vector<Bits> a_bits = encode(0, m * k);
  std::vector<Bits> b_bits = encode(m * k, k * n);
  std::vector<float> got(m * n);
  Operand a = cpu_.bind(a_bits, dtype, {m, k});
  Operand b = cpu_.bind(b_bits, dtype, {k, n});
  const Operand c = cpu_.bind(got, float32, {m, n});
  if ((order & 1) != 0) a.strides = {1, m};
  if ((order & 2) != 0) b.strides = {1, k};
  cpu_.run({}, [&] {
    const Tile ones = full({m, n}, 1, float32);
    store(output(c), {0, 0}, dot(load(input(a), {0, 0}, {m, k}), load(input(b), {0, 0}, {k, n}), ones));
  });
  for (std::int64_t at = 0; at < m * n; ++at) {
    const int* row = &values[at / n * a.strides[0]];
    const int* column = &values[m * k + at % n * b.strides[1]];
    int want = 1;
    for (std::int64_t p = 0; p < k; ++p) want += row[p * a.strides[1]] * column[p * b.strides[0]];
    ASSERT_EQ(got[at], want) << m << " x " << n << " x " << k << " of " << to_string(dtype) << " in order " << order;
  }
}

TEST_P(CpuVectors, ProductsCoverEveryEdge) {
  const std::vector<Shape> sizes{{1, 1, 1},    {1, 131, 37}, {3, 70, 19},  {8, 5, 3},    {2, 9, 4133},   {9, 33, 7},
                                 {15, 3, 261}, {23, 67, 18}, {271, 35, 6}, {16, 32, 16}, {19, 70, 1024}, {41, 99, 300}};
  for (const Shape& size : sizes) {
    for (int order = 0; order < 4; ++order) {
      expect_product<std::uint32_t>(float32, size[0], size[1], size[2], order);
      for (const Dtype half : {float16, bfloat16})
        expect_product<std::uint16_t>(half, size[0], size[1], size[2], order);
    }
  }
}

TEST_P(CpuVectors, ProductsKeepInfiniteHalves) {
  const std::vector<std::uint16_t> x(1000, to_bits(highest(float16), float16));
  for (const std::int64_t side : {3, 8, 20}) {
    const auto product = [&](const Tile& all) {
      const Tile square = reshape(slice(all, {0}, {side * side}), {side, side});
      return reshape(dot(square, transpose(square)), {side * side});
    };
    EXPECT_TRUE(std::isinf(map<float>(x, float16, float32, product).front())) << side;
  }
}

INSTANTIATE_TEST_SUITE_P(, CpuVectors, testing::Bool(),
                         [](const auto& info) { return info.param ? "baseline" : "best"; });

}  // namespace
}  // namespace tegula::test
