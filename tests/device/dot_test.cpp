// Products. Most operands are small whole numbers, so that every order of summing gives the same result.
#include <cmath>
#include <numeric>

#include "device/harness.h"
#include "lang/accumulator.h"

namespace tegula::lang::test {
namespace {

struct Product {
  Dtype dtype = float32;
  Shape tile;           ///< m, n and k.
  Shape size;           ///< The same; by default one tile, without a loop.
  bool turn_a = false;  ///< Kept as [k, m], and transposed in the kernel.
  bool turn_b = false;
  int shift = 0;  ///< Elements by which the operands miss their alignment.
  Hints hints;
  Precision precision = Precision::full;
  std::optional<Dtype> right;  ///< If it differs.
};

/// The elements of `a · b`.
std::function<double(At)> product_of(const Array& a, const Array& b) {
  const auto depth = static_cast<int>(a.shape[1]);
  std::vector<double> rows, columns;
  for (int k = 0; k < a.shape[0] * depth; ++k) rows.push_back(a(k / depth, k % depth));
  for (int k = 0; k < b.shape[1] * depth; ++k) columns.push_back(b(k % depth, k / depth));
  return [=](At at) {
    const double* row = rows.data() + std::ptrdiff_t{at.i} * depth;
    return std::inner_product(row, row + depth, columns.data() + std::ptrdiff_t{at.j} * depth, 0.0);
  };
}

Array turned(const Array& x) { return x.strided({x.shape[1], x.shape[0]}, {x.strides[1], x.strides[0]}); }

Tile load_matrix(const Array& x, bool turn, const Tile& row, const Tile& column, const Shape& shape) {
  if (!turn) return load(input(x), {row, column}, shape);
  return transpose(load(input(turned(x)), {column, row}, {shape[1], shape[0]}));
}

void multiply(Kernel& test, const Product& product) {
  const Shape& tile = product.tile;
  const Shape& size = product.size.empty() ? tile : product.size;
  SCOPED_TRACE(str(product.dtype, " ", size, " in tiles of ", tile));
  const Dtype wide = ir::accumulator_dtype(product.dtype);
  const auto matrix = [&](std::int64_t rows, std::int64_t columns, bool turn, int seed) {
    return test
        .array(seed == 2 ? product.right.value_or(product.dtype) : product.dtype, {rows * columns + product.shift},
               noise(seed))
        .strided({rows, columns}, turn ? Strides{1, rows} : Strides{columns, 1}, product.shift);
  };
  const Array a = matrix(size[0], size[2], product.turn_a, 1), b = matrix(size[2], size[1], product.turn_b, 2);
  const Array c = test.blank(itemsize(product.dtype) == 1 ? wide : product.dtype, {size[0], size[1]});
  test.run({ceil_div(size[0], tile[0]), ceil_div(size[1], tile[1])}, [&] {
    hint(product.hints);
    const Tile row = block_id(0) * tile[0], column = block_id(1) * tile[1];
    Tile total = full({tile[0], tile[1]}, 1, wide);
    const auto step = [&](const Tile& k) {
      total = dot(load_matrix(a, product.turn_a, row, k, {tile[0], tile[2]}),
                  load_matrix(b, product.turn_b, k, column, {tile[2], tile[1]}), total, product.precision);
    };
    if (product.size.empty()) {
      step(0);
    } else {
      for (const Tile& k : range(0, index_parameter(size[2]), tile[2])) step(k);
    }
    store(output(c), {row, column}, total);
  });
  test.expect(c, [want = product_of(a, b)](At at) { return 1 + want(at); });
}

TEST_P(Kernel, MultipliesOneTileOfEachDtype) {
  for (const Dtype dtype : supported({float32, float16, bfloat16, int32, float64}))
    multiply(*this, {dtype, {16, 16, 16}});
}

TEST_P(Kernel, MultipliesFewRows) {
  multiply(*this, {float32, {1, 64, 32}, {1, 100, 70}});
  multiply(*this, {bfloat16, {1, 16, 128}, {1, 40, 264}, false, true});
  multiply(*this, {float16, {3, 32, 64}, {3, 64, 128}});
  multiply(*this, {int32, {8, 1, 16}, {8, 1, 50}});
}

TEST_P(Kernel, MultipliesLargeTiles) {
  multiply(*this, {float32, {64, 64, 16}, {128, 64, 64}});
  multiply(*this, {float16, {32, 64, 32}, {64, 128, 96}});
  multiply(*this, {float16, {64, 64, 64}});
  multiply(*this, {bfloat16, {128, 128, 32}, {128, 256, 128}});
}

TEST_P(Kernel, MultipliesBlocksThatAreNotPowersOfTwo) {
  multiply(*this, {float16, {64, 32, 24}, {64, 32, 72}});
  multiply(*this, {bfloat16, {64, 24, 32}, {64, 48, 64}});
  multiply(*this, {float16, {32, 40, 16}});
  multiply(*this, {bfloat16, {64, 104, 32}, {64, 104, 64}, false, true});
  multiply(*this, {float32, {20, 40, 24}, {33, 50, 55}});
}

TEST_P(Kernel, MultipliesTransposedOperands) {
  multiply(*this, {float16, {64, 64, 32}, {64, 64, 96}, true, false});
  multiply(*this, {bfloat16, {64, 64, 64}, {64, 64, 128}, false, true});
  multiply(*this, {bfloat16, {64, 64, 32}, {64, 64, 96}, true, true});
  multiply(*this, {float32, {32, 32, 16}, {40, 36, 44}, true, true});
}

TEST_P(Kernel, MultipliesRaggedAndMisalignedOperands) {
  multiply(*this, {bfloat16, {64, 64, 32}, {100, 72, 104}});
  multiply(*this, {bfloat16, {64, 64, 32}, {67, 71, 77}});
  multiply(*this, {.dtype = float16, .tile = {64, 64, 32}, .size = {64, 64, 96}, .shift = 1});
  multiply(*this, {.dtype = float32, .tile = {32, 32, 16}, .size = {45, 37, 41}, .shift = 3});
  multiply(*this, {bfloat16, {64, 64, 32}, {64, 64, 0}});
}

TEST_P(Kernel, MultipliesBytes) {
  multiply(*this, {int8, {128, 64, 128}, {130, 64, 272}, false, true});
  multiply(*this, {.dtype = uint8, .tile = {32, 32, 32}, .size = {32, 48, 80}, .right = int8});
  multiply(*this, {.dtype = int8, .tile = {64, 16, 64}, .size = {67, 30, 77}, .turn_a = true, .right = uint8});
}

TEST_P(Kernel, MultipliesFloat32AsTf32OnRequest) {
  multiply(*this, {.tile = {64, 64, 32}, .size = {70, 64, 104}, .turn_b = true, .precision = Precision::tf32});
  multiply(*this, {.tile = {32, 16, 8}, .size = {32, 16, 20}, .turn_a = true, .precision = Precision::tf32});
}

TEST_P(Kernel, SplitsAnAccumulatorBetweenWarpgroups) {
  if (GetParam().name != std::string_view("cuda")) GTEST_SKIP() << "only Hopper has warpgroups";
  multiply(*this, {bfloat16, {64, 512, 16}, {64, 512, 48}});
  for (const std::int64_t n : {32, 64, 128}) {
    for (const bool turn : {false, true}) {
      multiply(*this,
               {.dtype = float16, .tile = {64, n, 32}, .size = {60, n, 96}, .turn_b = turn, .hints = {.threads = 256}});
    }
  }
}

TEST_P(Kernel, MultipliesTheSameUnderAnyHints) {
  multiply(*this,
           {.dtype = float32, .tile = {32, 32, 16}, .size = {40, 40, 80}, .hints = {.threads = 32, .stages = 1}});
  multiply(*this,
           {.dtype = float16, .tile = {64, 64, 32}, .size = {64, 64, 296}, .hints = {.threads = 128, .stages = 3}});
  multiply(*this,
           {.dtype = bfloat16, .tile = {128, 64, 64}, .size = {200, 72, 64}, .hints = {.threads = 256, .stages = 4}});
}

TEST_P(Kernel, MultipliesInPersistentBlocks) {
  // More blocks than any card has multiprocessors.
  multiply(
      *this,
      {.dtype = float16, .tile = {64, 64, 32}, .size = {712, 728, 104}, .hints = {.stages = 3, .persistent = true}});
  multiply(
      *this,
      {.dtype = bfloat16, .tile = {64, 16, 16}, .size = {581, 240, 40}, .hints = {.stages = 2, .persistent = true}});
}

TEST_P(Kernel, MultipliesInClusters) {
  if (GetParam().name != std::string_view("cuda")) GTEST_SKIP() << "only Hopper has clusters";
  // Three blocks along x, so that one more fills the second cluster.
  for (const bool persistent : {false, true}) {
    multiply(*this, {.dtype = float16,
                     .tile = {64, 128, 32},
                     .size = {150, 136, 168},
                     .turn_b = persistent,
                     .hints = {.stages = 2, .persistent = persistent, .cluster = 2}});
  }
  multiply(*this, {.dtype = bfloat16, .tile = {64, 16, 32}, .size = {320, 16, 160}, .hints = {.cluster = 4}});
}

TEST_P(Kernel, MultipliesInPlaceInClustersThatShareOnlyAtTimes) {
  if (GetParam().name != std::string_view("cuda")) GTEST_SKIP() << "only Hopper has clusters";
  const Array a = array(float16, {384, 96}, noise(1)), b = array(float16, {96, 384}, noise(2));
  const Array c = array(float32, {384, 384}, noise(3));
  run({9}, [&] {
    hint({.threads = 128, .stages = 2, .persistent = true, .cluster = 2});
    const Tile row = block_id(0) % 3 * 128, column = block_id(0) / 3 * 128;
    Tile total = zeros({128, 128}, float32);
    for (const Tile& k : range(0, index_parameter(96), 32))
      total = dot(load(input(a), {row, k}, {128, 32}), load(input(b), {k, column}, {32, 128}), total);
    const View result = output(c);
    store(result, {row, column}, total + load(result, {row, column}, {128, 128}));
  });
  expect(c, [want = product_of(a, b)](At at) { return noise(3)(at).to<double>() + want(at); });
}

TEST_P(Kernel, MultipliesFloat32InFullPrecision) {
  const auto fine = [](int seed) { return [=](At at) { return 1 + noise(seed, 1 << 20)(at).to<double>() * 0x1p-22; }; };
  const Array a = array(float32, {64, 16}, fine(1)), b = array(float32, {16, 32}, fine(2)),
              c = blank(float32, {64, 32});
  run({1}, [&] { store(output(c), {0, 0}, dot(load(input(a), {0, 0}, a.shape), load(input(b), {0, 0}, b.shape))); });
  expect(c, product_of(a, b), {.relative = 2e-6});
}

TEST_P(Kernel, MultipliesGatheredAndComputedOperands) {
  const Array a = array(bfloat16, {64, 96}, noise(1)), b = array(bfloat16, {96, 32}, noise(2));
  const Array bias = array(float32, {32}, noise(3)), c = blank(float32, {64, 32});
  run({1}, [&] {
    Tile total = zeros({64, 32}, float32);
    for (const Tile& k : range(0, input(a).shape(1), 32)) {
      total = dot(load(input(a), {63 - iota({64}), k}, {64, 32}), load(input(b), {k, 0}, {32, 32}) * 2, total);
    }
    store(output(c), {0, 0}, maximum(total + load(input(bias), {0}, {32}), 0));
  });
  expect(c, [&, want = product_of(a, b)](At at) { return std::max(2 * want({63 - at.i, at.j}) + bias(at.j), 0.0); });
}

TEST_P(Kernel, SharesAnOperandBetweenProductsThatFeedAThird) {
  for (const Dtype dtype : {float16, float32}) {
    const Array x = array(dtype, {64, 32}, noise(1, 1)), y = blank(float32, {64, 32});
    const Array gate = array(dtype, {32, 32}, noise(2, 1)), up = array(dtype, {32, 32}, noise(3, 1));
    run({1}, [&] {
      const auto whole = [](const Array& a) { return load(input(a), {0, 0}, a.shape); };
      const Tile rows = whole(x), gated = dot(rows, whole(gate));
      const Tile hidden = gated * dot(rows, whole(up));
      store(output(y), {0, 0}, dot(astype(hidden, dtype), whole(gate)));
    });
    const Array hidden =
        array(dtype, {64, 32}, [g = product_of(x, gate), u = product_of(x, up)](At at) { return g(at) * u(at); });
    expect(y, product_of(hidden, gate));
  }
}

TEST_P(Kernel, ChainsTwoProductsInALoop) {
  for (const auto& [dtype, rows] : {std::pair{float16, 64}, {bfloat16, 16}, {float32, 16}}) {
    constexpr int keys = 150;
    const Array q = array(dtype, {rows, 32}, noise(1, 1)), k = array(dtype, {keys, 32}, noise(2, 1));
    const Array v = array(dtype, {keys, 32}, noise(3)), y = blank(float32, {rows, 32});
    // Softmax in base 2 of whole scores, so that the weights are powers of two.
    run({1}, [&] {
      const Tile queries = load(input(q), {0, 0}, q.shape);
      Tile top = full({q.shape[0], 1}, -inf, float32), mass = zeros({q.shape[0], 1}, float32),
           total = zeros(y.shape, float32);
      for (const Tile& at : range(0, input(k).shape(0), 32)) {
        const Tile scores =
            where(iota({32}) + at < keys, dot(queries, transpose(load(input(k), {at, 0}, {32, 32}))), -inf);
        const Tile new_top = maximum(top, max(scores, {.axis = 1, .keepdims = true}));
        const Tile weights = exp2(scores - new_top), decay = exp2(top - new_top);
        mass = mass * decay + sum(weights, {.axis = 1, .keepdims = true});
        total = dot(astype(weights, v.dtype), load(input(v), {at, 0}, {32, 32}), total * decay);
        top = new_top;
      }
      store(output(y), {0, 0}, total / mass);
    });
    const Array weights =
        array(float64, {rows, keys}, [score = product_of(q, turned(k))](At at) { return std::exp2(score(at)); });
    const Array ones = array(float64, {keys, 1}, [](At) { return 1; });
    // The error of a sum is relative to its terms, which reach 4.
    expect(
        y,
        [total = product_of(weights, v), mass = product_of(weights, ones)](At at) { return total(at) / mass({at.i}); },
        {.absolute = 4 * tolerance_of(dtype).relative});
  }
}

}  // namespace
}  // namespace tegula::lang::test
