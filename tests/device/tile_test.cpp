// Moving elements within tiles, reductions, scans, sorts and scatters.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "device/harness.h"

namespace tegula::lang::test {
namespace {

const std::vector<Shape> matrices{{32, 64}, {6, 10}, {3, 200}};
const Formula counting = [](At at) { return at.i * 1000 + at.j * 1 + at.k * 100'000; };

Tile whole(const Array& x) { return load(input(x), std::vector<Tile>(x.shape.size(), 0), x.shape); }
void put(const Array& y, const Tile& tile) { store(output(y), std::vector<Tile>(y.shape.size(), 0), tile); }

/// Folds `x` along an axis, through the element of the other axis at `other`.
double fold_line(const Array& x, int axis, int other, double start, double (*combine)(double, double)) {
  for (int n = 0; n < x.shape[axis]; ++n) start = combine(start, axis == 0 ? x(n, other) : x(other, n));
  return start;
}
double plus(double a, double b) { return a + b; }
double larger(double a, double b) { return std::isnan(a) || a > b ? a : b; }

TEST_P(Kernel, BroadcastsRowsColumnsAndIotas) {
  for (const Shape& shape : matrices) {
    const Array column = array(int32, {shape[0], 1}, noise(1)), row = array(int32, {shape[1]}, noise(2));
    const Array y = blank(int32, shape);
    run({1}, [&] { put(y, whole(column) * 10 + whole(row) + iota(shape, 0) * 100 + iota(shape, 1) * 10'000); });
    expect(y, [&](At at) { return column(at.i) * 10 + row(at.j) + at.i * 100 + at.j * 10'000; });
  }
}

TEST_P(Kernel, ReshapesAndTransposes) {
  for (const Shape& shape : matrices) {
    const std::int64_t m = shape[0], n = shape[1];
    const Array x = array(int32, shape, counting);
    const Array turned = blank(int32, {n, m}), flat = blank(int32, {m * n}), refolded = blank(int32, {n, m});
    const Array permuted = blank(int32, {2, m, n / 2});
    run({1}, [&] {
      const Tile tile = whole(x);
      put(turned, transpose(tile));
      put(flat, reshape(transpose(tile), {m * n}));
      put(refolded, reshape(tile, {n, m}));
      put(permuted, transpose(reshape(tile, {m, n / 2, 2}), {2, 0, 1}));
    });
    expect(turned, [&](At at) { return x(at.j, at.i); });
    expect(flat, [&](At at) { return x(at.i % static_cast<int>(m), at.i / static_cast<int>(m)); });
    expect(refolded, [&](At at) { return x.strided({n, m}, {m, 1})(at.i, at.j); });
    expect(permuted, [&](At at) { return x(at.j, 2 * at.k + at.i); });
  }
}

TEST_P(Kernel, AddsATileToItsTranspose) {
  for (const Dtype dtype : {float16, int8, int64}) {
    const Array x = array(dtype, {32, 32}, noise(1, 50)), y = blank(dtype, {32, 32});
    run({1}, [&] { put(y, whole(x) + transpose(whole(x))); });
    expect(y, [&](At at) { return x(at.i, at.j) + x(at.j, at.i); });
  }
}

TEST_P(Kernel, SlicesAndConcatenates) {
  for (const Shape& shape : matrices) {
    const int m = static_cast<int>(shape[0]), n = static_cast<int>(shape[1]);
    const Array x = array(float32, shape, counting);
    const Array inner = blank(float32, {m - 2, n - 3}), swapped = blank(float32, shape),
                stacked = blank(float32, {2 * m + 1, n});
    run({1}, [&] {
      const Tile tile = whole(x);
      put(inner, slice(tile, {1, 2}, inner.shape));
      put(swapped, concat({-slice(tile, {0, n / 2}, {m, n / 2}), slice(tile, {0, 0}, {m, n / 2})}, 1));
      put(stacked, concat({tile, zeros({1, n}, float32), tile * 2}));
    });
    expect(inner, [&](At at) { return x(at.i + 1, at.j + 2); });
    expect(swapped, [&](At at) { return at.j < n / 2 ? -x(at.i, at.j + n / 2) : x(at.i, at.j - n / 2); });
    expect(stacked, [&](At at) { return at.i < m ? x(at.i, at.j) : at.i == m ? 0 : 2 * x(at.i - m - 1, at.j); });
  }
}

TEST_P(Kernel, GathersWithinATile) {
  for (const Shape& shape : matrices) {
    const int m = static_cast<int>(shape[0]), n = static_cast<int>(shape[1]);
    const Array x = array(float32, shape, counting), across = array(int32, {m, 7}, noise(1, n + 3)),
                down = array(int32, {40, n}, noise(2, m + 3));
    const Array columns = blank(float32, across.shape), rows = blank(float32, down.shape);
    run({1}, [&] {
      put(columns, gather(whole(x), whole(across), 1));
      put(rows, gather(whole(x), whole(down), 0));
    });
    expect(columns, [&](At at) { return x(at.i, std::clamp(static_cast<int>(across(at.i, at.j)), 0, n - 1)); });
    expect(rows, [&](At at) { return x(std::clamp(static_cast<int>(down(at.i, at.j)), 0, m - 1), at.j); });
  }
}

TEST_P(Kernel, GathersThatStandTogether) {
  // A browser's shared memory cannot hold all three tables at once.
  const Shape shape{32, 64};
  const Array x = array(float32, shape, counting), y = array(float32, shape, noise(1));
  const Array flags = array(bool_, shape, [](At at) { return at.j % 3 == 0; });
  const Array sums = blank(float32, shape);
  run({1}, [&] {
    const Tile first = whole(x), second = whole(y), third = whole(flags);
    const Tile up = 31 - iota(shape, 0), left = 63 - iota(shape, 1);
    const Tile mirrored = gather(first, left, 1), flipped = gather(first, up, 0);
    const Tile turned = gather(mirrored, up, 0), other = gather(second, up, 0), kept = gather(third, left, 1);
    put(sums, where(kept, flipped - 2 * turned + other, mirrored));
  });
  expect(sums, [&](At at) {
    const int i = 31 - at.i, j = 63 - at.j;
    return j % 3 == 0 ? x(i, at.j) - 2 * x(i, j) + y(i, at.j) : x(at.i, j);
  });
}

TEST_P(Kernel, ReducesEachAxis) {
  for (const Shape& shape : {Shape{32, 64}, Shape{6, 10}, Shape{1, 768}, Shape{200, 3}}) {
    // All are negative, so a maximum that took in a padding of zeros would show.
    const Array x = array(float32, shape, [](At at) { return noise(1, 50)(at).to<int>() - 51; });
    const Array down = blank(float32, {shape[1]}), across = blank(float32, {shape[0]}), all = blank(float32, {});
    const Array centred = blank(float32, shape);
    run({1}, [&] {
      const Tile tile = whole(x);
      put(down, sum(tile, {.axis = 0}));
      put(across, max(tile, {.axis = -1}));
      put(all, sum(tile));
      put(centred, tile - sum(tile, {.axis = 1, .keepdims = true}) + min(-tile, {.axis = 0}));
    });
    expect(down, [&](At at) { return fold_line(x, 0, at.i, 0, plus); });
    expect(across, [&](At at) { return fold_line(x, 1, at.i, -inf, larger); });
    expect(all, [&](At) { return fold_line(x.strided({1, element_count(shape)}, {0, 1}), 1, 0, 0, plus); });
    expect(centred,
           [&](At at) { return x(at.i, at.j) - fold_line(x, 1, at.i, 0, plus) - fold_line(x, 0, at.j, -inf, larger); });
  }
}

TEST_P(Kernel, ReducesAMiddleAxis) {
  const Array x = array(int32, {4, 5, 16}, noise(1)), y = blank(int32, {4, 16});
  run({1}, [&] { put(y, prod(whole(x), {.axis = 1})); });
  expect(y, [&](At at) {
    return x(at.i, 0, at.j) * x(at.i, 1, at.j) * x(at.i, 2, at.j) * x(at.i, 3, at.j) * x(at.i, 4, at.j);
  });
}

TEST_P(Kernel, ReducesOtherDtypes) {
  for (const Dtype dtype : supported({bool_, int8, uint16, int64, float16, bfloat16, float64})) {
    SCOPED_TRACE(str(dtype));
    const Array x = array(dtype, {4, 300}, [](At at) { return at.i == 0 ? 0 : noise(1, 60)(at).to<int>() + 60; });
    const Array totals = blank(int32, {4}), largest = blank(dtype, {4});
    run({1}, [&] {
      put(totals, sum(whole(x), {.axis = 1}));
      put(largest, max(whole(x), {.axis = 1}));
    });
    expect(totals, [&](At at) { return fold_line(x, 1, at.i, 0, plus); });
    expect(largest, [&](At at) { return fold_line(x, 1, at.i, -inf, larger); });
  }
}

TEST_P(Kernel, ReducesTuplesAndSpecialValues) {
  const Array x = array(float32, {5, 100}, [](At at) {
    if (at.i == 0) return -inf;
    return at.i == 1 && at.j % 40 == 37 ? not_a_number : noise(1, 9)(at).to<double>();
  });
  const Array largest = blank(float32, {5}), place = blank(int32, {5});
  run({1}, [&] {
    const Combiner first_largest = [](const std::vector<Tile>& a, const std::vector<Tile>& b) -> std::vector<Tile> {
      const Tile tie = a[0] == b[0] || (isnan(a[0]) && isnan(b[0]));
      const Tile wins = where(tie, a[1]<b[1], a[0]> b[0] || isnan(a[0]));
      return {where(wins, a[0], b[0]), where(wins, a[1], b[1])};
    };
    put(place, reduce({whole(x), iota({100})}, first_largest, {.axis = 1})[1]);
    put(largest, max(whole(x), {.axis = 1}));
  });
  expect(largest, [&](At at) { return fold_line(x, 1, at.i, -inf, larger); });
  expect(place, [&](At at) {
    const double best = fold_line(x, 1, at.i, -inf, larger);
    int j = 0;
    while (x(at.i, j) != best && !std::isnan(x(at.i, j))) ++j;
    return j;
  });
}

TEST_P(Kernel, ScansEachAxis) {
  for (const Shape& shape : {Shape{16, 32}, Shape{3, 50}}) {
    const Array x = array(int32, shape, noise(1)), down = blank(int32, shape), across = blank(int32, shape);
    run({1}, [&] {
      put(down, cumsum(whole(x), 0));
      // The latest value that is not 0, for which the order of the operands matters.
      const Combiner latest = [](const auto& a, const auto& b) -> std::vector<Tile> {
        return {where(b[0] != 0, b[0], a[0])};
      };
      put(across, scan({whole(x)}, latest)[0]);
    });
    expect(down, [&](At at) { return fold_line(x.strided({at.i + 1, shape[1]}, x.strides), 0, at.j, 0, plus); });
    expect(across, [&](At at) {
      while (at.j > 0 && x(at.i, at.j) == 0) --at.j;
      return x(at.i, at.j);
    });
  }
}

/// The element of line `at` along `axis` that a stable sort by `less` puts there.
int source_of(const Array& keys, At at, int axis, const std::function<bool(double, double)>& less) {
  std::vector<int> order(keys.shape[axis]);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, less, [&](int i) { return axis == 0 ? keys(i, at.j) : keys(at.i, i); });
  return order[axis == 0 ? at.i : at.j];
}

TEST_P(Kernel, SortsStablyWithAPayload) {
  static constexpr std::array specials{not_a_number, -inf, inf, -0.0, -not_a_number};
  const Shape shape{3, 41};
  const Array keys =
      array(float32, shape, [](At at) { return at.j % 4 == 0 ? specials[(at.i + at.j) % 5] : noise(1)(at); });
  const Array payload = array(int16, shape, noise(2, 999));
  const Array sorted = blank(float32, shape), moved = blank(int16, shape);
  run({1}, [&] {
    const std::vector<Tile> both = sort({whole(keys), whole(payload)}, {.descending = true});
    put(sorted, both[0]);
    put(moved, both[1]);
  });
  const auto greater = [](double a, double b) { return !std::isnan(b) && (std::isnan(a) || a > b); };
  expect(sorted, [&](At at) { return keys(at.i, source_of(keys, at, 1, greater)); });
  expect(moved, [&](At at) { return payload(at.i, source_of(keys, at, 1, greater)); });
}

TEST_P(Kernel, SortsByLowBitsAlongEachAxis) {
  for (const int axis : {0, 1}) {
    const Array keys = array(axis == 0 ? int64 : int32, {8, 64}, noise(3, 500)), order = blank(int32, keys.shape);
    run({1}, [&] {
      hint({.threads = 128});
      put(order, argsort(whole(keys), {.axis = axis, .bits = 5}));
    });
    const auto by_low_bits = [](double a, double b) { return (static_cast<int>(a) & 31) < (static_cast<int>(b) & 31); };
    expect(order, [&](At at) { return source_of(keys, at, axis, by_low_bits); });
  }
}

TEST_P(Kernel, ScattersIntoATile) {
  const Array table = array(float32, {5, 6}, noise(1));
  const Array values = array(float32, {50, 6}, noise(2)), rows = array(int32, {50, 1}, noise(3, 9));
  const Array columns = array(int32, {5, 21}, noise(4, 9));
  const Array sums = blank(float32, table.shape), peaks = blank(float32, table.shape),
              counts = blank(int32, table.shape);
  run({1}, [&] {
    put(sums, scatter_add(whole(table), whole(rows), whole(values)));
    put(peaks, scatter_max(whole(table), whole(rows), whole(values)));
    put(counts, scatter_add(zeros(table.shape, int8), whole(columns), 1, 1));
  });
  const auto by_rows = [&](const std::function<double(double, double)>& combine) {
    return [&, combine](At at) {
      double result = table(at.i, at.j);
      for (int k = 0; k < 50; ++k) result = rows(k) == at.i ? combine(result, values(k, at.j)) : result;
      return result;
    };
  };
  expect(sums, by_rows(std::plus()));
  expect(peaks, by_rows([](double a, double b) { return std::max(a, b); }));
  expect(counts, [&](At at) {
    int count = 0;
    for (int k = 0; k < 21; ++k) count += columns(at.i, k) == at.j ? 1 : 0;
    return count;
  });
}

}  // namespace
}  // namespace tegula::lang::test
