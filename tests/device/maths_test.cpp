// Elementwise maths and casts, on special values.
#include <cmath>

#include "device/harness.h"

namespace tegula::lang::test {
namespace {

const std::vector<double> reals{0,   -0.0, 1,    -1,    0.5,  -0.5,  1.5,  -1.5,  2.5,    2,           -2,
                                3,   -3,   0.1,  -0.75, 7.25, 1e-3,  1e-6, -1e-6, 20.625, -20,         80,
                                -80, 300,  1000, -1000, 1e30, -1e30, 0.99, inf,   -inf,   not_a_number};

std::vector<Scalar> integers(Dtype dtype) {
  const int width = 8 * itemsize(dtype);
  return {0,
          1,
          -1,
          2,
          -2,
          3,
          7,
          -7,
          100,
          width - 1,
          width,
          0x12345678,
          -0x123456789abcdef,
          1LL << 32,
          lowest(dtype),
          highest(dtype)};
}

template <class Number>
struct Function {
  const char* name;
  Tile (*recorded)(const Tile&, const Tile&);
  Number (*oracle)(Number, Number);
};

// An expression in `x` and `y` for a kernel, and one for the host.
#define FUNCTION(Number, recorded, oracle)                                                     \
  Function<Number> {                                                                           \
    #recorded, [](const Tile& x, [[maybe_unused]] const Tile& y) -> Tile { return recorded; }, \
        [](Number x, [[maybe_unused]] Number y) { return static_cast<Number>(oracle); }        \
  }
#define UNARY(name) FUNCTION(double, name(x), std::name(x))
#define SAME(Number, expression) FUNCTION(Number, expression, expression)

double floored_remainder(double x, double y) {
  const double rest = std::fmod(x, y);
  return rest != 0 && (rest < 0) != (y < 0) ? rest + y : rest;
}

double floored_quotient(double x, double y) {
  if (y == 0) return x / y;
  const double rest = std::fmod(x, y);
  return std::round((x - rest) / y) - (rest != 0 && (rest < 0) != (y < 0) ? 1 : 0);
}

const std::vector<Function<double>> exact_functions{
    SAME(double, -x),
    UNARY(abs),
    UNARY(floor),
    UNARY(ceil),
    UNARY(trunc),
    FUNCTION(double, round(x), std::nearbyint(x)),
    UNARY(isnan),
    UNARY(isinf),
    UNARY(isfinite),
    SAME(double, x == y),
    SAME(double, x != y),
    SAME(double, x < y),
    SAME(double, x <= y),
    SAME(double, x > y),
    SAME(double, x >= y),
    FUNCTION(double, !x, x == 0),
    FUNCTION(double, where(x < y, x, y), x < y ? x : y),
    FUNCTION(double, minimum(x, y), std::isnan(x) || x < y ? x : y),
    FUNCTION(double, maximum(x, y), std::isnan(x) || x > y ? x : y),
};

const std::vector<Function<double>> arithmetic_functions{
    SAME(double, x + y),
    SAME(double, x - y),
    SAME(double, x* y),
    SAME(double, x / y),
    SAME(double, x * 0),
    FUNCTION(double, x % y, std::fmod(x, y)),
    FUNCTION(double, fma(x, 0.5, y), x * 0.5 + y),
    FUNCTION(double, remainder(x, y), floored_remainder(x, y)),
};

const std::vector<Function<double>> transcendental_functions{
    UNARY(sqrt),
    FUNCTION(double, rsqrt(x), 1 / std::sqrt(x)),
    UNARY(exp),
    UNARY(exp2),
    UNARY(expm1),
    UNARY(log),
    UNARY(log2),
    UNARY(log1p),
    UNARY(sin),
    UNARY(cos),
    UNARY(tanh),
    UNARY(erf),
    FUNCTION(double, pow(x, y), std::pow(x, y)),
};

// Wide enough that no operation on 64-bit integers overflows before it is wrapped to the dtype.
__extension__ using Wide = __int128;
__extension__ using UnsignedWide = unsigned __int128;

Wide floored(Wide x, Wide y) { return y == 0 ? 0 : x / y - (x % y != 0 && (x < 0) != (y < 0) ? 1 : 0); }

const std::vector<Function<Wide>> integer_functions{
    SAME(Wide, -x),
    SAME(Wide, ~x),
    FUNCTION(Wide, abs(x), x < 0 ? -x : x),
    SAME(Wide, x + y),
    SAME(Wide, x - y),
    FUNCTION(Wide, x* y, static_cast<UnsignedWide>(x) * y),
    FUNCTION(Wide, x / y, y == 0 ? 0 : x / y),
    FUNCTION(Wide, x % y, y == 0 ? 0 : x % y),
    SAME(Wide, x / 4),
    SAME(Wide, x % 4),
    SAME(Wide, x& y),
    SAME(Wide, x | y),
    SAME(Wide, x ^ y),
    FUNCTION(Wide, x << y, y < 0 || y > 63 ? 0 : x << y),
    FUNCTION(Wide, x >> y, x >> (y < 0 || y > 63 ? 64 : y)),
    SAME(Wide, x == y),
    SAME(Wide, x != y),
    SAME(Wide, x < y),
    SAME(Wide, x <= y),
    FUNCTION(Wide, minimum(x, y), x < y ? x : y),
    FUNCTION(Wide, maximum(x, y), x > y ? x : y),
    FUNCTION(Wide, floor_divide(x, y), floored(x, y)),
    FUNCTION(Wide, remainder(x, y), y == 0 ? 0 : x - floored(x, y) * y),
};

/// Stores each function of every pair of `values`; a block takes one first operand.
template <class Number>
void tabulate(const std::vector<Function<Number>>& functions, const Array& values, const Array& table) {
  const std::int64_t count = values.shape[0];
  const Tile x = load(input(values.strided({count, count}, {1, 0})), {block_id(0), 0}, {count});
  const Tile y = load(input(values), {0}, {count});
  for (int i = 0; const auto& function : functions)
    store(output(table)[i++], {block_id(0), 0}, function.recorded(x, y));
}

Array page(const Array& table, std::size_t i) {
  return table.strided({table.shape[1], table.shape[2]}, {table.shape[2], 1},
                       static_cast<std::int64_t>(i) * table.strides[0]);
}

TEST_P(Kernel, ComputesFloatFunctionsOfSpecialValues) {
  for (const Dtype dtype : supported({float32, float16, bfloat16, float64})) {
    const Array values = array(dtype, {32}, [](At at) { return reals[at.i]; });
    for (const auto* functions : {&exact_functions, &arithmetic_functions, &transcendental_functions}) {
      const Array table = blank(dtype, {std::ssize(*functions), 32, 32});
      run({32}, [&] { tabulate(*functions, values, table); });
      for (std::size_t i = 0; const auto& function : *functions) {
        SCOPED_TRACE(function.name);
        expect(
            page(table, i++), [&](At at) { return function.oracle(values(at.i), values(at.j)); },
            functions == &exact_functions ? Tolerance{} : tolerance_of(dtype));
      }
    }
  }
}

TEST_P(Kernel, ComputesIntegerFunctionsOfExtremeValues) {
  for (const Dtype dtype : {int8, int16, int32, int64, uint8, uint16, uint32, uint64}) {
    const Array values = array(dtype, {16}, [&](At at) { return integers(dtype)[at.i]; });
    const Array table = blank(dtype, {std::ssize(integer_functions), 16, 16});
    run({16}, [&] { tabulate(integer_functions, values, table); });
    const auto value = [&](int i) {
      const std::uint64_t bits = values.bits({i});
      return is_signed_integer(dtype) ? Wide{from_bits(bits, dtype).to<std::int64_t>()} : Wide{bits};
    };
    for (std::size_t i = 0; const auto& function : integer_functions) {
      SCOPED_TRACE(function.name);
      expect(page(table, i++),
             [&](At at) { return static_cast<std::uint64_t>(function.oracle(value(at.i), value(at.j))); });
    }
  }
}

TEST_P(Kernel, ComputesOnBools) {
  const std::vector<Function<bool>> functions{SAME(bool, !x),
                                              SAME(bool, x&& y),
                                              SAME(bool, x || y),
                                              SAME(bool, x ^ y),
                                              SAME(bool, x == y),
                                              SAME(bool, x < y),
                                              FUNCTION(bool, where(x, y, !y), x == y)};
  const Array values = array(bool_, {2}, [](At at) { return at.i; }),
              table = blank(bool_, {std::ssize(functions), 2, 2});
  run({2}, [&] { tabulate(functions, values, table); });
  expect(table, [&](At at) { return functions[at.i].oracle(at.j == 1, at.k == 1); });
}

TEST_P(Kernel, FloorsFloatQuotients) {
  const std::array<double, 12> numbers{0, 1, -1, 0.1, -2, 7.25, -7.25, 3, 1000, inf, -inf, not_a_number};
  const Array values = array(float32, {12}, [&](At at) { return numbers[at.i]; }), table = blank(float32, {1, 12, 12});
  run({12}, [&] { tabulate<double>({{"floor_divide", floor_divide, nullptr}}, values, table); });
  expect(table, [&](At at) { return floored_quotient(values(at.j), values(at.k)); });
}

TEST_P(Kernel, ApproximatesExp2) {
  const Array x = array(float32, {512}, [](At at) { return at.i == 511 ? -inf : at.i * at.i * -0.001; }),
              y = blank(float32, {512});
  run({1}, [&] { store(output(y), {0}, fast_exp2(load(input(x), {0}, {512}))); });
  expect(y, [&](At at) { return std::exp2(x(at.i)); }, {.absolute = 1e-6});
  expect(y.strided({}, {}, 511), [](At) { return 0; });
}

TEST_P(Kernel, RoundsHalvesAtEachStep) {
  for (const Dtype dtype : {float16, bfloat16}) {
    const Array x = array(dtype, {8}, [](At) { return 4096; }), one = array(dtype, {8}, [](At) { return 1; }),
                y = blank(float32, {8});
    run({1}, [&] { store(output(y), {0}, load(input(x), {0}, {8}) + load(input(one), {0}, {8})); });
    expect(y, [](At) { return 4096; });
  }
}

TEST_P(Kernel, CastsBetweenAllDtypes) {
  const std::vector<double> edges{0,     -0.0,   0.75,  -0.75, 1.00390625, 1.01171875, 2049, 2051,
                                  127.5, -128.5, 255.5, 256,   4e4,        65520,      -4e4, 3e9,
                                  -3e9,  5e9,    1e19,  -1e19, 2e19,       inf,        -inf, not_a_number};
  const std::vector<Dtype> dtypes = supported();
  for (const Dtype from : dtypes) {
    const std::int64_t count = is_floating(from) ? std::ssize(edges) : 16;
    const Array x = array(from, {count}, [&](At at) { return is_floating(from) ? edges[at.i] : integers(from)[at.i]; });
    // One buffer takes all the results, since a browser binds only eight.
    const Array table = blank(uint8, {std::ssize(dtypes), 8 * count});
    run({1}, [&] {
      const Tile tile = load(input(x), {0}, {count});
      for (int i = 0; const Dtype to : dtypes) store(output(table)[i++].reinterpret(to), {0}, astype(tile, to));
    });
    for (int i = 0; const Dtype to : dtypes) {
      SCOPED_TRACE(str("from ", from));
      const Array row{{table.slot, to, {count}, {1}, (table.offset + 8 * count * i++) / itemsize(to)}, table.memory};
      expect(row, [&](At at) { return from_bits(x.bits(at), from); });
    }
  }
}

TEST_P(Kernel, KeepsBitsThroughBitcastsAndSignChanges) {
  for (const Dtype real : supported({float16, bfloat16, float32, float64})) {
    const Dtype word = itemsize(real) == 2 ? uint16 : real == float32 ? uint32 : uint64;
    const std::uint64_t sign = to_bits(-0.0, real);
    const Array x = array(real, {31}, [](At at) { return reals[at.i]; }), bits = blank(word, {3, 31}),
                back = blank(real, {31});
    const Tolerance subnormal{.absolute = tolerance_of(real).absolute};
    run({1}, [&] {
      const Tile tile = load(input(x), {0}, {32});
      store(output(bits)[0], {0}, bitcast(tile, word));
      store(output(bits)[1], {0}, bitcast(-tile, word));
      store(output(bits)[2], {0}, bitcast(abs(tile), word));
      store(output(back), {0}, bitcast(bitcast(tile, word) ^ sign, real));
    });
    expect(bits,
           [&](At at) { return std::array{x.bits({at.j}), x.bits({at.j}) ^ sign, x.bits({at.j}) & ~sign}[at.i]; });
    expect(back, [&](At at) { return -x(at.i); }, subnormal);
  }
}

}  // namespace
}  // namespace tegula::lang::test
