// The WGSL library against the host's arithmetic, on special values and on bit patterns from the whole range.
#include <cmath>
#include <limits>
#include <random>

#include "core/text.h"
#include "webgpu/harness.h"

namespace tegula::test {
namespace {

using Bits = std::uint64_t;
using Real = long double;
__extension__ using Whole = __int128;

constexpr int count = 8192;
constexpr double infinity = std::numeric_limits<double>::infinity();

Real real(Bits bits, Dtype dtype) { return from_bits(bits, dtype).to<double>(); }
Real smallest_normal(Dtype dtype) { return dtype == float32 ? 0x1p-126 : 0x1p-1022; }

std::vector<Bits> special_values(Dtype dtype) {
  std::vector<Bits> values{to_bits(std::nan(""), dtype)};
  const double largest = dtype == float64 ? std::numeric_limits<double>::max() : std::numeric_limits<float>::max();
  for (const double size : {0.0,           1e-30,
                            1e-6,          0.5,
                            1.0,           1.0001,
                            1.5,           2.0,
                            2.5,           3.0,
                            31.0,          32.0,
                            33.0,          63.0,
                            64.0,          88.7,
                            709.7,         1000.0,
                            65519.0,       65520.0,
                            0x1p24,        0x1p31,
                            0x1p32,        0x1p63,
                            0x1p64,        std::acos(-1.0),
                            0x1.f37c8ap95, 0x1.6ac5b262ca1ffp849,
                            largest / 2,   largest,
                            infinity}) {
    values.insert(values.end(), {to_bits(size, dtype), to_bits(-size, dtype)});
  }
  return values;
}

/// Operand `which`: first every pair of special values, then any bits, then moderate numbers.
std::vector<Bits> operands(Dtype dtype, int which) {
  const std::vector<Bits> special = special_values(dtype);
  std::mt19937_64 random(which);
  std::vector<Bits> values(count);
  for (std::size_t i = 0; i < count; ++i) {
    const double moderate =
        std::ldexp(static_cast<double>(random()) * 0x1p-63 - 1, static_cast<int>(random() % 10) - 2);
    if (i < special.size() * special.size()) {
      values[i] = special[which == 0 ? i % special.size() : i / special.size()];
    } else if (i % 2 == 0) {
      values[i] = to_bits(moderate, dtype);
    } else {
      values[i] =
          to_bits(from_bits(random() >> (is_integer(dtype) ? random() % 2 * (random() % 64) : 0), dtype), dtype);
    }
    // Subnormals may flush.
    if (is_floating(dtype) && !is_half(dtype) && std::abs(real(values[i], dtype)) < smallest_normal(dtype)) {
      values[i] = to_bits(std::copysign(0.0, from_bits(values[i], dtype).to<double>()), dtype);
    }
  }
  return values;
}

class Arithmetic : public WebGpuTest {
 protected:
  using Body = std::function<Reg(Builder&, std::vector<Reg>)>;

  static std::vector<Dtype> floats() {
    return target().has_float64 ? std::vector{float32, float64} : std::vector{float32};
  }

  /// Runs `body` on each position of `inputs`.
  static std::vector<Bits> map(Dtype dtype, const std::vector<std::vector<Bits>>& inputs, const Body& body) {
    Builder builder(64, 1 + static_cast<int>(inputs.size()));
    const Reg position = builder.position();
    std::vector<Binding> buffers{upload(std::vector<Bits>(count))};
    std::vector<Reg> arguments;
    for (const std::vector<Bits>& input : inputs) {
      const std::vector<Reg> words = builder.load(static_cast<int>(buffers.size()), position, uint64, 8);
      const Opcode convert = dtype == bool_ ? Opcode::cast : Opcode::bitcast;
      arguments.push_back(itemsize(dtype) == 8 ? builder.value(Kind::join, dtype, words)
                                               : builder.compute(convert, dtype, {words[0]}));
      buffers.push_back(upload(input));
    }
    const Reg result = body(builder, arguments);
    if (const Dtype to = builder.program.dtype(result); itemsize(to) == 8) {
      builder.store(position, uint64, 8,
                    {builder.value(Kind::split, uint32, {result}, 0), builder.value(Kind::split, uint32, {result}, 1)});
    } else {
      builder.store(position, uint64, 4,
                    {builder.compute(to == bool_ ? Opcode::cast : Opcode::bitcast, uint32, {result})});
    }
    run(builder, {count / 64}, buffers);
    return download<Bits>(buffers[0]);
  }

  static Body apply(Opcode code, Dtype to) {
    return
        [=](Builder& builder, std::vector<Reg> arguments) { return builder.compute(code, to, std::move(arguments)); };
  }

  /// Allows an error of `epsilons`, relative to the result.
  static void expect_near(Opcode code, Dtype dtype, int arity, Real epsilons, Real (*oracle)(Real, Real)) {
    const std::vector<Bits> a = operands(dtype, 0);
    const std::vector<Bits> b = operands(dtype, 1);
    const bool compares = code >= Opcode::equal || code == Opcode::is_nan;
    const Dtype to = compares ? bool_ : dtype;
    const std::vector<Bits> results =
        map(dtype, arity == 1 ? std::vector<std::vector<Bits>>{a} : std::vector{a, b}, apply(code, to));
    for (int i = 0; i < count; ++i) {
      const Real got = real(results[i], to);
      const Real want = real(to_bits(static_cast<double>(oracle(real(a[i], dtype), real(b[i], dtype))), to), to);
      const Real allowed = epsilons * std::abs(want) * (dtype == float32 ? 0x1p-23 : 0x1p-52) + smallest_normal(dtype);
      const bool right = std::isfinite(want) ? std::abs(got - want) < allowed
                         : std::isnan(want)  ? std::isnan(got)
                                             : got == want;
      ASSERT_TRUE(right) << to_string(code) << ' ' << to_string(dtype) << " of " << std::hexfloat
                         << static_cast<double>(real(a[i], dtype)) << ", " << static_cast<double>(real(b[i], dtype))
                         << ": " << static_cast<double>(got) << ", not " << static_cast<double>(want);
    }
  }
};

TEST_P(Arithmetic, FunctionsHoldOverTheWholeRange) {
  for (const Dtype dtype : floats()) {
    expect_near(Opcode::exp, dtype, 1, 2, [](Real x, Real) { return std::exp(x); });
    expect_near(Opcode::exp2, dtype, 1, 2, [](Real x, Real) { return std::exp2(x); });
    expect_near(Opcode::expm1, dtype, 1, 4, [](Real x, Real) { return std::expm1(x); });
    expect_near(Opcode::log, dtype, 1, 4, [](Real x, Real) { return std::log(x); });
    expect_near(Opcode::log2, dtype, 1, 4, [](Real x, Real) { return std::log2(x); });
    expect_near(Opcode::log1p, dtype, 1, 4, [](Real x, Real) { return std::log1p(x); });
    expect_near(Opcode::sin, dtype, 1, 4, [](Real x, Real) { return std::sin(x); });
    expect_near(Opcode::cos, dtype, 1, 4, [](Real x, Real) { return std::cos(x); });
    expect_near(Opcode::tanh, dtype, 1, 6, [](Real x, Real) { return std::tanh(x); });
    expect_near(Opcode::erf, dtype, 1, 4, [](Real x, Real) { return std::erf(x); });
    expect_near(Opcode::sqrt, dtype, 1, 4, [](Real x, Real) { return std::sqrt(x); });
    expect_near(Opcode::rsqrt, dtype, 1, 4, [](Real x, Real) { return 1 / std::sqrt(x); });
    expect_near(Opcode::divide, dtype, 2, 4, [](Real x, Real y) { return x / y; });
    // The C library's powl is wrong at -inf.
    expect_near(Opcode::power, dtype, 2, 8,
                [](Real x, Real y) -> Real { return std::pow(static_cast<double>(x), static_cast<double>(y)); });
  }
}

TEST_P(Arithmetic, ExactFloatOperationsKeepSpecialValues) {
  for (const Dtype dtype : floats()) {
    expect_near(Opcode::negate, dtype, 1, 0, [](Real x, Real) { return -x; });
    expect_near(Opcode::floor, dtype, 1, 0, [](Real x, Real) { return std::floor(x); });
    expect_near(Opcode::ceil, dtype, 1, 0, [](Real x, Real) { return std::ceil(x); });
    expect_near(Opcode::trunc, dtype, 1, 0, [](Real x, Real) { return std::trunc(x); });
    expect_near(Opcode::round, dtype, 1, 0, [](Real x, Real) { return std::nearbyint(x); });
    expect_near(Opcode::is_nan, dtype, 1, 0, [](Real x, Real) -> Real { return std::isnan(x); });
    expect_near(Opcode::remainder, dtype, 2, 0, [](Real x, Real y) { return std::fmod(x, y); });
    expect_near(Opcode::minimum, dtype, 2, 0, [](Real x, Real y) { return std::isnan(x) || x < y ? x : y; });
    expect_near(Opcode::maximum, dtype, 2, 0, [](Real x, Real y) { return std::isnan(x) || x > y ? x : y; });
    expect_near(Opcode::equal, dtype, 2, 0, [](Real x, Real y) -> Real { return x == y; });
    expect_near(Opcode::not_equal, dtype, 2, 0, [](Real x, Real y) -> Real { return x != y; });
    expect_near(Opcode::less, dtype, 2, 0, [](Real x, Real y) -> Real { return x < y; });
    expect_near(Opcode::less_equal, dtype, 2, 0, [](Real x, Real y) -> Real { return x <= y; });
  }
}

TEST_P(Arithmetic, IdentitiesOfRealNumbersAreNotAssumed) {
  const std::vector<Bits> inputs = operands(float32, 0);
  const auto expect_nan_unless_finite = [&](Opcode code, const std::function<Reg(Builder&, Reg)>& other) {
    const std::vector<Bits> results = map(float32, {inputs}, [&](Builder& builder, std::vector<Reg> x) {
      return builder.compute(code, float32, {x[0], other(builder, x[0])});
    });
    for (int i = 0; i < count; ++i) {
      ASSERT_TRUE(std::isfinite(real(inputs[i], float32)) || std::isnan(real(results[i], float32))) << to_string(code);
    }
  };
  expect_nan_unless_finite(Opcode::subtract, [](Builder&, Reg x) { return x; });
  expect_nan_unless_finite(Opcode::divide, [](Builder&, Reg x) { return x; });
  expect_nan_unless_finite(Opcode::multiply, [](Builder& builder, Reg) { return builder.constant(0, float32); });
  expect_nan_unless_finite(Opcode::multiply, [](Builder& builder, Reg x) {
    return builder.compute(Opcode::cast, float32, {builder.compute(Opcode::less, bool_, {x, x})});
  });
}

TEST_P(Arithmetic, FastExp2IsCloseBelowZero) {
  std::vector<Bits> inputs = operands(float32, 0);
  for (Bits& bits : inputs) bits |= 0x80000000;
  const std::vector<Bits> results = map(float32, {inputs}, apply(Opcode::fast_exp2, float32));
  for (int i = 0; i < count; ++i) {
    const Real x = real(inputs[i], float32);
    if (std::isnan(x)) continue;
    ASSERT_LE(std::abs(real(results[i], float32) - std::exp2(x)), std::isinf(x) ? 0 : 1e-6) << x;
  }
}

Whole integer_oracle(Opcode code, Whole a, Whole b, int width) {
  const int shift = b < 0 || b >= width ? width : static_cast<int>(b);
  switch (code) {
    case Opcode::negate: return -a;
    case Opcode::abs: return a < 0 ? -a : a;
    case Opcode::add: return a + b;
    case Opcode::subtract: return a - b;
    case Opcode::multiply: return static_cast<Bits>(a) * static_cast<Bits>(b);
    case Opcode::divide: return b == 0 ? 0 : a / b;
    case Opcode::remainder: return b == 0 ? 0 : a % b;
    case Opcode::minimum: return std::min(a, b);
    case Opcode::shift_left: return a << shift;
    case Opcode::shift_right: return a >> shift;
    case Opcode::equal: return a == b;
    default: return a <= b;
  }
}

TEST_P(Arithmetic, IntegersAreExact) {
  for (const Dtype dtype : {int32, uint32, int64, uint64}) {
    const auto whole = [&](Bits bits) {
      return is_signed_integer(dtype) ? Whole{from_bits(bits, dtype).to<std::int64_t>()} : Whole{bits};
    };
    const std::vector<Bits> a = operands(dtype, 0);
    const std::vector<Bits> b = operands(dtype, 1);
    for (const Opcode code : {Opcode::negate, Opcode::abs, Opcode::add, Opcode::subtract, Opcode::multiply,
                              Opcode::divide, Opcode::remainder, Opcode::minimum, Opcode::shift_left,
                              Opcode::shift_right, Opcode::equal, Opcode::less_equal}) {
      const Dtype to = code >= Opcode::equal ? bool_ : dtype;
      const std::vector<Bits> results =
          map(dtype, code < Opcode::add ? std::vector<std::vector<Bits>>{a} : std::vector{a, b}, apply(code, to));
      for (int i = 0; i < count; ++i) {
        const Whole want = integer_oracle(code, whole(a[i]), whole(b[i]), 8 * itemsize(dtype));
        ASSERT_EQ(results[i], to_bits(static_cast<Bits>(want), to))
            << str(to_string(code), ' ', dtype, " of ", a[i], ", ", b[i]);
      }
    }
  }
}

TEST_P(Arithmetic, CastsRoundAndSaturateAsTheHostDoes) {
  std::vector<Dtype> dtypes = floats();
  dtypes.insert(dtypes.end(), {bool_, int32, uint32, int64, uint64});
  for (const Dtype from : dtypes) {
    const std::vector<Bits> inputs = operands(from, 0);
    for (const Dtype to : dtypes) {
      const std::vector<Bits> results = map(from, {inputs}, apply(Opcode::cast, to));
      for (int i = 0; i < count; ++i) {
        const Bits want = to_bits(from_bits(inputs[i], from), to);
        if (is_floating(to) && std::isnan(real(want, to)) && std::isnan(real(results[i], to))) continue;
        if (is_floating(to) && std::abs(real(want, to)) < smallest_normal(to) && real(results[i], to) == 0) continue;
        ASSERT_EQ(results[i], want) << str(from, ' ', inputs[i], " to ", to);
      }
    }
  }
}

TEST_P(Arithmetic, HalvesRoundToNearestEven) {
  std::vector<Bits> inputs = operands(float32, 0);
  // Ties, for one format or the other.
  for (int i = count / 2; i < count; i += 3) inputs[i] &= i % 2 == 0 ? ~Bits{0xfff} : ~Bits{0x7fff};
  for (const Dtype format : {float16, bfloat16}) {
    const std::vector<Bits> packed = map(float32, {inputs}, [&](Builder& builder, std::vector<Reg> x) {
      return builder.value(Kind::pack, uint32, {builder.constant(1.0, float32), x[0]}, 0, format);
    });
    const std::vector<Bits> unpacked = map(uint32, {packed}, [&](Builder& builder, std::vector<Reg> word) {
      return builder.value(Kind::unpack, float32, std::move(word), 1, format);
    });
    for (int i = 0; i < count; ++i) {
      const Bits want = to_bits(from_bits(inputs[i], float32), format);
      ASSERT_EQ(packed[i], want << 16 | to_bits(1.0, format)) << str(format, " of ", inputs[i]);
      ASSERT_EQ(to_bits(from_bits(unpacked[i], float32), format), want) << str(format, " of ", inputs[i]);
    }
  }
}

TEST_P(Arithmetic, ConstantsKeepTheirBitsAndMayOverflow) {
  std::vector<Dtype> dtypes = floats();
  dtypes.insert(dtypes.end(), {int32, uint32, int64, uint64});
  for (const Dtype dtype : dtypes) {
    const std::vector<Bits> values = special_values(dtype);
    const std::vector<Bits> results = map(dtype, {}, [&](Builder& builder, const std::vector<Reg>&) {
      const Reg position = builder.position();
      Reg picked = builder.constant(0, dtype);
      for (std::size_t i = 0; i < values.size(); ++i) {
        const Reg value = builder.value(Kind::constant, dtype, {}, static_cast<std::int64_t>(values[i]));
        builder.compute(Opcode::multiply, dtype, {value, value});
        builder.compute(Opcode::divide, dtype, {value, builder.constant(0, dtype)});
        picked =
            builder.compute(Opcode::select, dtype,
                            {builder.compute(Opcode::equal, bool_, {position, builder.constant(i)}), value, picked});
      }
      return picked;
    });
    EXPECT_EQ(std::vector(results.begin(), results.begin() + std::ssize(values)), values) << to_string(dtype);
  }
}

INSTANTIATE_TEST_SUITE_P(WebGpu, Arithmetic, testing::Bool(), limits_name);

}  // namespace
}  // namespace tegula::test
