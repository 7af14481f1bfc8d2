// The vector loops, in each instruction set that they were compiled for and that this processor has.
#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numeric>
#include <random>
#include <span>
#include <string_view>

#include "core/bits.h"
#include "cpu/harness.h"
#include "cpu/targets.h"
#include "device/cpu/loops.h"
#include "lang/packed.h"

namespace tegula::test {
namespace {

using namespace lang;

class CpuVectors : public testing::TestWithParam<std::int64_t> {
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
  template <class T>
  void expect_as_in_scalars(const std::vector<T>& values, Dtype dtype);

  const OnlyTarget only_{GetParam()};
  Cpu cpu_{{.threads = 1}};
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

/// On every pair of `values`. Scalars take the portable loops.
template <class T>
void CpuVectors::expect_as_in_scalars(const std::vector<T>& values, Dtype dtype) {
  using Binary = Tile (*)(const Tile&, const Tile&);
  std::vector<Binary> functions{lang::operator+,
                                lang::operator-,
                                lang::operator*,
                                lang::operator/,
                                minimum,
                                maximum,
                                lang::operator==,
                                lang::operator<,
                                lang::operator<=,
                                [](const Tile& a, const Tile& b) { return where(a < b, -a, b); },
                                [](const Tile& a, const Tile& /*b*/) { return sqrt(a); },
                                [](const Tile& a, const Tile& /*b*/) { return rsqrt(a); },
                                [](const Tile& a, const Tile& /*b*/) { return astype(a, int32); },
                                [](const Tile& a, const Tile& /*b*/) { return astype(a, float32); }};
  if (is_integer(dtype)) {
    functions.insert(functions.end(),
                     {lang::operator&, lang::operator|, lang::operator^, lang::operator<<, lang::operator>> });
  }
  const std::int64_t count = std::ssize(values), pairs = count * count;
  std::vector<T> a, b;
  for (std::int64_t i = 0; i < pairs; ++i) {
    a.push_back(values[i / count]);
    b.push_back(values[i % count]);
  }
  std::vector<double> got(pairs), want(pairs);
  const Operand left = cpu_.bind(a, dtype, {pairs}), right = cpu_.bind(b, dtype, {pairs});
  const Operand of_vectors = cpu_.bind(got, float64, {pairs}), of_scalars = cpu_.bind(want, float64, {pairs});
  for (std::size_t number = 0; number < functions.size(); ++number) {
    const auto compute = [&](const Operand& result, const Tile& at, const Shape& shape) {
      store(output(result), {at}, functions[number](load(input(left), {at}, shape), load(input(right), {at}, shape)));
    };
    cpu_.run({}, [&] {
      compute(of_vectors, 0, {pairs});
      for (const Tile i : range(pairs)) compute(of_scalars, i, {});
    });
    for (std::int64_t i = 0; i < pairs; ++i) {
      ASSERT_TRUE(std::isnan(want[i]) ? std::isnan(got[i])
                                      : got[i] == want[i] && std::signbit(got[i]) == std::signbit(want[i]))
          << "function " << number << " of " << a[i] << " and " << b[i] << " in " << to_string(dtype) << " is "
          << got[i] << ", not " << want[i];
    }
  }
}

TEST_P(CpuVectors, ArithmeticIsThatOfScalars) {
  constexpr float infinity = std::numeric_limits<float>::infinity(), nan = std::numeric_limits<float>::quiet_NaN();
  expect_as_in_scalars<float>({0, -0.0F, 1, -2.5F, 0.1F, 3e38F, 1e-40F, infinity, -infinity, nan, 3e9F}, float32);
  expect_as_in_scalars<double>({0, -0.0, 0.1, -7, 1e300, -1e-300, 0x1.000001p0, -infinity, nan}, float64);
  expect_as_in_scalars<std::int32_t>({0, 1, -1, 31, 32, 46341, -77, INT32_MIN, INT32_MAX}, int32);
  expect_as_in_scalars<std::uint32_t>({0, 1, 7, 31, 32, 33, 0x9e3779b9, 1U << 31, UINT32_MAX}, uint32);
  expect_as_in_scalars<std::int64_t>({0, -1, 5, 1LL << 31, 1LL << 32, -(1LL << 40), (1LL << 32) + 1, INT64_MIN, 64},
                                     int64);
}

TEST_P(CpuVectors, ReductionsCountEachElementOnce) {
  for (const std::int64_t length : {2, 3, 7, 16, 37, 64, 131, 4133}) {
    // Each row has one element that stands out, at another place.
    const std::vector<float> odd{1e4F, -1e4F, std::numeric_limits<float>::quiet_NaN()};
    const std::int64_t rows = 3 * std::min<std::int64_t>(length, 70);
    std::vector<float> x(rows * length), got(3 * rows);
    for (std::int64_t i = 0; i < std::ssize(x); ++i) x[i] = static_cast<float>(i / length % 2 * 20 - 17 + i % 7);
    for (std::int64_t row = 0; row < rows; ++row) x[(row + 1) * length - 1 - row / 3] = odd[row % 3];
    const Operand in = cpu_.bind(x, float32, {rows, length}), out = cpu_.bind(got, float32, {rows, 3});
    cpu_.run({rows}, [&] {
      const Tile row = load(input(in), {block_id(0), 0}, {length});
      int column = 0;
      for (const Tile& result : {sum(row), min(row), max(row)}) store(output(out), {block_id(0), column++}, result);
    });
    for (std::int64_t row = 0; row < rows; ++row) {
      const auto terms = std::span(x).subspan(row * length, length);
      const float total = std::accumulate(terms.begin(), terms.end(), 0.0F);
      int column = 0;
      for (const float want : {total, std::ranges::min(terms), std::ranges::max(terms)}) {
        ASSERT_TRUE(agree(got[3 * row + column++], std::isnan(total) ? total : want, 0)) << row << " of " << length;
      }
    }
  }
}

/// Blocks of 8 have no vector loops, so the weights that this compares with come from ordinary operations on tiles.
TEST_P(CpuVectors, PackedProductsUseTheUnpackedWeights) {
  constexpr std::int64_t n = 13, k = 768;
  for (const Packing packing :
       {Packing{4, 8}, Packing{4, 0, 32, true}, Packing{5, 16}, Packing{5, 0, 32, true}, Packing{8, 128},
        Packing{4, 0, 256, true, 32}, Packing{5, 0, 256, true, 32}, Packing{6, 32, 256, false, 16},
        Packing{2, 0, 256, true, 16}, Packing{3, 4, 256, false, 16},
        Packing{4, 0, 256, false, 32, Packing::Codes::nonlinear}}) {
    const Packing::Row row = packing.row(k);
    std::minstd_rand random(packing.bits);
    std::vector<std::uint32_t> words(n * row.end / 4);
    for (std::uint32_t& word : words) word = random() ^ random() << 16;
    for (std::int64_t at = 0; at < n * row.end; at += 2) {
      // Scales stay finite, and half of them are subnormal.
      if (at % row.end >= row.scales && at % row.end < row.multipliers) words[at / 4] &= ~(0x7800U << at % 4 * 8);
    }
    for (const std::int64_t m : {1, 3, 9}) {
      std::vector<float> x(m * k), weights(n * k), got(m * n);
      for (float& value : x) value = static_cast<float>(random() % 9) - 4;
      const Operand packed = cpu_.bind(words, uint32, {n, row.end / 4}), left = cpu_.bind(x, float32, {m, k});
      const Operand plain = cpu_.bind(weights, float32, {n, k}), result = cpu_.bind(got, float32, {m, n});
      cpu_.run({}, [&] {
        const QuantizedTile tile = PackedView(packed, packing, k).load({0, 0}, n, k).quantized();
        QuantizedTile in_eights = tile;
        const std::int64_t blocks = tile.scales->shape(1);
        in_eights.scales = reshape(broadcast_to(expand_dims(*tile.scales, 2), {n, blocks, k / 8 / blocks}), {n, k / 8});
        store(output(plain), {0, 0}, dequantize(in_eights));
        store(output(result), {0, 0}, dot(load(input(left), {0, 0}, {m, k}), transpose(tile)));
      });
      for (std::int64_t at = 0; at < m * n; ++at) {
        double want = 0, size = 0;
        for (std::int64_t p = 0; p < k; ++p) {
          const double term = double{x[at / n * k + p]} * weights[at % n * k + p];
          want += term;
          size += std::abs(term);
        }
        ASSERT_GT(size, 0);
        ASSERT_NEAR(got[at], want, 1e-6 * size) << m << " rows by " << to_string(packing);
      }
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, CpuVectors, testing::ValuesIn(runnable_targets()),
                         [](const auto& info) { return hwy::TargetName(info.param); });

TEST(CpuBaseline, IsAmongTheInstructionSetsThatAreRun) {
  const auto is_baseline = [](std::int64_t target) {
    return std::string_view(cpu::instruction_set(true).name) == hwy::TargetName(target);
  };
  EXPECT_TRUE(std::ranges::any_of(runnable_targets(), is_baseline));
}

}  // namespace
}  // namespace tegula::test
