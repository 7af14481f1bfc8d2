// Each atomic in each of its forms and types. atomic_contention_test.cpp has many blocks fight over them.
#include <cfloat>
#include <random>

#include "device/atomic_harness.h"

namespace tegula::lang::test {
namespace {

const Formula counting = [](At at) { return at.i * 10 + at.j + 1; };

TEST_P(Kernel, AtomicsOfEachKindGiveThePreviousValues) {
  for (const Dtype dtype : atomic_dtypes(*this)) {
    SCOPED_TRACE(str(dtype));
    const int shift = is_unsigned_integer(dtype) ? 4 : 0;
    const Formula first = [=](At at) { return noise(1)({at.j}).to<int>() + shift; };
    const Array cells = array(dtype, {10, 5}, first), old = blank(dtype, {10, 5});
    const Array values = array(dtype, {5}, [=](At at) { return noise(2)(at).to<int>() + shift; });
    run({1}, [&] {
      const View x = output(cells);
      const Tile value = load(input(values), {0}, {5});
      const auto row = [&](int i) { return Elements(x, {i, 0}, {5}); };
      const auto keep = [&](int i, const std::optional<Tile>& tile) { store(output(old), {i, 0}, tile.value_or(0)); };
      keep(0, atomic_add(row(0), value, {.return_prev = true}));
      keep(1, atomic_max(row(1), value, {.return_prev = true}));
      keep(2, atomic_min(row(2), value, {.return_prev = true}));
      keep(3, atomic_exchange(row(3), value));
      keep(4, atomic_cas(row(4), first({.j = 2}), value));
      keep(5, atomic_load(row(5)));
      atomic_store(row(6), value);
      if (is_floating(dtype)) return;
      keep(7, atomic_and(row(7), value));
      keep(8, atomic_or(row(8), value));
      keep(9, atomic_xor(row(9), value));
    });
    const auto runs = [&](int row) { return row < 7 || is_integer(dtype); };
    expect(old, [&](At at) { return runs(at.i) && at.i != 6 ? first(at) : untouched; });
    expect(cells, [&](At at) {
      const int a = first(at).to<int>(), b = static_cast<int>(values(at.j));
      const int swapped = a == first({.j = 2}).to<int>() ? b : a;
      const std::array results{a + b, std::max(a, b), std::min(a, b), b, swapped, a, b, a & b, a | b, a ^ b};
      return runs(at.i) ? results[at.i] : a;
    });
  }
}

TEST_P(Kernel, AtomicSumsOfHalvesRoundToNearestEven) {
  for (const Dtype dtype : {float16, bfloat16}) {
    const std::array special{inf, -inf, not_a_number, 65504.0, -0.0};
    const auto draw = [&](int seed) {
      return array(dtype, {4000}, [=](At at) {
        return at.i < 25 ? special[seed == 1 ? at.i / 5 : at.i % 5] : noise(seed, 4000)(at).to<double>() / (seed * 8);
      });
    };
    const Array a = draw(1), b = draw(2), sums = draw(1);
    run({125}, [&] { atomic_add({output(sums), {block_id(0) * 32}}, load(input(b), {block_id(0) * 32}, {32})); });
    expect(sums, [&](At at) { return a(at.i) + b(at.i); });
  }
}

TEST_P(Kernel, AtomicExtremesOfFloatsKnowNaNAndZeros) {
  for (const Dtype dtype : atomic_dtypes(*this, {float16, bfloat16, float32, float64})) {
    SCOPED_TRACE(str(dtype));
    const double least = dtype == float16 ? -65504 : dtype == bfloat16 ? -3e38 : -FLT_MAX;
    const std::array ascending{-inf, least, -1.0, -0.0, 0.0, 42.0, inf, not_a_number, -not_a_number};
    const Formula by_row = [&](At at) { return ascending[at.i]; };
    const Array values = array(dtype, {9}, by_row), largest = array(dtype, {9, 9}, by_row),
                smallest = array(dtype, {9, 9}, by_row);
    run({1}, [&] {
      atomic_max({output(largest), {0, 0}, {9, 9}}, input(values));
      atomic_min({output(smallest), {0, 0}, {9, 9}}, input(values));
    });
    const auto has_nan = [](At at) { return std::max(at.i, at.j) >= 7; };
    expect(largest, [&](At at) { return ascending[std::max(at.i, at.j)]; });
    expect(smallest, [&](At at) { return has_nan(at) ? not_a_number : ascending[std::min(at.i, at.j)]; });
    // Zeros of either sign are equal, so the bits are compared too.
    const auto bits_of = [&](Array floats) {
      floats.dtype = std::array{uint16, uint32, uint64}[itemsize(dtype) / 4];
      return floats.strided({7, 7}, floats.strides);
    };
    expect(bits_of(largest), [&](At at) { return to_bits(ascending[std::max(at.i, at.j)], dtype); });
    expect(bits_of(smallest), [&](At at) { return to_bits(ascending[std::min(at.i, at.j)], dtype); });
  }
}

TEST_P(Kernel, AtomicExtremesOfIntegersSpanTheirRange) {
  for (const Dtype dtype : atomic_dtypes(*this, {int32, uint32, int64, uint64})) {
    const Array x = array(dtype, {4}, [&](At at) { return at.i % 2 == 0 ? lowest(dtype) : highest(dtype); });
    run({1}, [&] {
      atomic_max({output(x), {0}, {2}}, is_signed_integer(dtype) ? -5 : 5);
      atomic_min({output(x), {2}, {2}}, 5);
    });
    expect(x, [&](At at) {
      return std::array<Scalar, 4>{is_signed_integer(dtype) ? -5 : 5, highest(dtype), lowest(dtype), 5}[at.i];
    });
  }
}

TEST_P(Kernel, AtomicExtentsOfOneGatherOrBroadcast) {
  const Array one = blank(float32, {3}), rows = blank(int32, {6, 1}), columns = blank(int32, {12}),
              spread = blank(int32, {6, 12});
  const Array x = array(int32, {6, 12}, counting);
  run({2}, [&] {
    const Tile tile = load(input(x), {0, 0}, {6, 12});
    atomic_add(output(one)[1], full({128}, 1, float32));
    atomic_add(output(rows), tile);
    atomic_add({output(columns), {0}, {12}}, tile, {.mask = iota({6, 1}, 0) != 2});
    atomic_add(output(spread), iota({6, 1}, 0));
  });
  expect(one, [](At at) { return untouched + (at.i == 1 ? 2 * 128 : 0); });
  expect(rows, [](At at) { return untouched + 2 * (120 * at.i + 78); });
  expect(columns, [](At at) { return untouched + 2 * (130 + 5 * (at.i + 1)); });
  expect(spread, [](At at) { return untouched + 2 * at.i; });
}

TEST_P(Kernel, AtomicsSweepViewsOfAnySize) {
  for (const Shape& shape : {Shape{3, 19, 150}, Shape{2, 2, 3}, Shape{2, 0, 3}}) {
    SCOPED_TRACE(str(shape));
    const Array x = array(int32, shape, [](At at) { return noise(1)(at).to<int>() - 9; });
    const Array sums = blank(float32, shape), filled = blank(int32, shape),
                top = array(int32, {1}, [](At) { return -99; });
    run({3}, [&] {
      atomic_add(output(sums), input(x), {.memory_order = MemoryOrder::seq_cst});
      atomic_store(output(filled), 5);
      atomic_max(output(top)[0], input(x));
    });
    double largest = -99;
    for (int i = 0; i < element_count(shape); ++i) largest = std::max(largest, x.strided({i + 1}, {1})(i));
    expect(sums, [&](At at) { return untouched + 3 * x(at.i, at.j, at.k); });
    expect(filled, [](At) { return 5; });
    expect(top, [&](At) { return largest; });
  }
}

TEST_P(Kernel, AtomicsSkipWhatLiesOutsideTheViewOrTheMask) {
  const Array x = blank(int32, {6, 12}), old = blank(int32, {8, 16}), edge = blank(int32, {9}),
              least = blank(int32, {8});
  const Array short_one = array(int32, {5}, counting);
  run({1}, [&] {
    const AtomicOptions odd{.mask = iota({16}) % 2 == 1, .return_prev = true};
    store(output(old), {0, 0}, atomic_add({output(x), {-1, -2}}, full({8, 16}, 3, int32), odd).value_or(0));
    // Cut to one element, it is still a rectangle of four.
    atomic_add(output(edge).narrow(0, 8, 4), iota({4}) + 1);
    atomic_add(output(edge)[-1], 1);
    atomic_min(output(least), input(short_one).narrow(0, 0, 8));
  });
  const auto reached = [](int i, int j) { return i >= 0 && i < 6 && j >= 0 && j < 12 && j % 2 == 1; };
  expect(x, [&](At at) { return untouched + (reached(at.i, at.j) ? 3 : 0); });
  expect(old, [&](At at) { return reached(at.i - 1, at.j - 2) ? untouched : 0; });
  expect(edge, [](At at) { return untouched + (at.i == 8 ? 1 : 0); });
  expect(least, [](At at) { return at.i < 5 ? counting(at) : untouched; });
}

TEST_P(Kernel, AtomicsCompareRunTimeExtentsWhenTheyRun) {
  const Array x = blank(int32, {9});
  const auto add_to = [&](int extent) { atomic_add(output(x).narrow(0, 1, index_parameter(extent)), iota({4})); };
  run({1}, [&] { add_to(4); });
  expect(x, [](At at) { return untouched + (at.i >= 1 && at.i < 5 ? at.i - 1 : 0); });
  run_failing({1}, [&] { add_to(3); }, "dst has extents [?] and value has extents [4], where 3 meets 4");
}

TEST_P(Kernel, AtomicsFollowIndexTiles) {
  const Array a = array(float16, {64}, noise(1)), b = blank(float16, {32}), table = blank(float32, {5, 8}),
              hits = blank(uint32, {5, 8});
  const Array picks = array(int32, {6}, [](At at) { return std::array{3, 0, 3, 5, -1, 3}[at.i]; });
  run({1}, [&] {
    const Tile rows = load(input(picks), {0}, {6});
    atomic_add({output(b), {iota({64}) / 2}}, load(input(a), {0}, {64}));
    atomic_add({output(table), {rows, 0}}, iota({6, 8}, 1));
    atomic_add({output(hits), {rows, 2}}, 1);
  });
  const auto times = [](int row) { return row == 3 ? 3 : row == 0 ? 1 : 0; };
  expect(b, [&](At at) { return untouched + a(2 * at.i) + a(2 * at.i + 1); });
  expect(table, [&](At at) { return untouched + times(at.i) * at.j; });
  expect(hits, [&](At at) { return untouched + (at.j == 2 ? times(at.i) : 0); });
}

TEST_P(Kernel, AtomicPairsAndFoursAddWhereverTheyStart) {
  for (const Dtype dtype : {float16, bfloat16, float32, int32}) {
    SCOPED_TRACE(str(dtype));
    const Array pairs = blank(dtype, {5, 8}), fours = blank(dtype, {5, 8}), old = blank(dtype, {5, 4});
    const Array values = array(dtype, {5}, [](At at) { return at.i + 1; });
    // Block 4's four overhangs its row.
    const auto start = [](const auto& block) { return block + block / 4; };
    run({5}, [&] {
      const Tile row = block_id(0);
      atomic_addx2(output(pairs)[row][start(row)], input(values)[1]);
      store(output(old), {row, 0},
            atomic_addx4({output(fours), {row, start(row)}}, iota({4}) + 1, {.return_prev = true}).value_or(0));
    });
    const auto added = [&](At at, int width, int first) {
      const int lane = at.j - start(at.i);
      return untouched + (lane >= 0 && lane < width ? first + lane : 0);
    };
    expect(pairs, [&](At at) { return added(at, 2, 2); });
    expect(fours, [&](At at) { return added(at, 4, 1); });
    expect(old, [&](At at) { return start(at.i) + at.j < 8 ? untouched : 0; });
  }
}

TEST_P(Kernel, AtomicAdditionsOfWholeTilesAreTheSameInBulk) {
  for (const Dtype dtype : {float32, bfloat16, float16, int32}) {
    SCOPED_TRACE(str(dtype));
    const Array x = array(dtype, {12, 32}, noise(1)), plain = blank(dtype, {20, 40}), bulk = blank(dtype, {20, 40});
    run({2, 2, 3}, [&] {
      const Tile tile = load(input(x), {0, 0}, {12, 32});
      const std::vector<Tile> origin{block_id(0) * 12 - 1, block_id(1) * 32 - 8};
      atomic_add({output(plain), origin}, tile);
      atomic_add({output(bulk), origin}, tile, {.use_tma = true});
    });
    for (const Array& got : {plain, bulk})
      expect(got, [&](At at) { return untouched + 3 * x((at.i + 1) % 12, (at.j + 8) % 32); });
  }
}

TEST_P(Kernel, AtomicAdditionsOfRandomFormsAgreeWithLoops) {
  const bool compiles_slowly = is_interpreted() || device(GetParam().device).target().emulated;
  const int cases = compiles_slowly ? 4 : std::string_view(GetParam().device) == "cpu" ? 100 : 40;
  for (int seed = 0; seed < cases; ++seed) {
    std::mt19937 random(seed);
    const auto pick = [&](std::initializer_list<int> choices) { return choices.begin()[random() % choices.size()]; };
    const Dtype dtype = std::array{float32, float16, int32}[seed % 3];
    Shape places, values, sizes;
    std::array<int, 3> start{};
    for (int axis = 0; axis < 3; ++axis) {
      const int extent = axis < 2 ? pick({1, 2, 3, 4}) : pick({2, 5, 8, 16, 32});
      places.push_back(pick({1, extent, extent, extent}));
      values.push_back(pick({1, extent, extent, extent}));
      sizes.push_back(axis < 2 ? pick({2, 5}) : pick({7, 24, 40}));
      start[axis] = axis < 2 ? pick({-1, 0, 0, 1}) : pick({-8, 0, 0, 1, 8});
    }
    const int width = places[2] > 1 ? pick({1, 1, 2, 4}) : 1;
    const bool returns = pick({0, 1}) == 1 && std::ranges::equal(places, values, std::greater_equal());
    SCOPED_TRACE(str("seed ", seed, ": ", dtype, values, " to ", places, " of ", sizes, " by ", width));
    const Array x = blank(dtype, sizes), value = array(dtype, values, noise(seed)), old = blank(dtype, places);
    run({1}, [&] {
      const auto add = std::array{atomic_add, atomic_addx2, atomic_addx4}[width / 2];
      const auto previous =
          add({output(x), {start[0], start[1], start[2]}, places}, load(input(value), {0, 0, 0}, values),
              {.return_prev = returns, .use_tma = seed % 2 == 0}, Where::current());
      if (previous) store(output(old), {0, 0, 0}, *previous);
    });
    expect(x, [&](At at) {
      const std::array offset{at.i - start[0], at.j - start[1], at.k - start[2]};
      double sum = untouched;
      for (int n = 0; n < element_count(values); ++n) {
        const Shape own{n / values[2] / values[1], n / values[2] % values[1], n % values[2]};
        bool lands = true;
        for (int axis = 0; axis < 3; ++axis) {
          const bool inside = offset[axis] >= 0 && offset[axis] < places[axis];
          lands = lands && inside && (places[axis] == 1 || values[axis] == 1 || own[axis] == offset[axis]);
        }
        if (lands) sum += value.strided({n + 1}, {1})(n);
      }
      return sum;
    });
    expect(old, [&](At at) {
      const auto inside = [&](int axis, int i) { return start[axis] + i >= 0 && start[axis] + i < sizes[axis]; };
      return !returns || (inside(0, at.i) && inside(1, at.j) && inside(2, at.k)) ? untouched : 0;
    });
  }
}

// The partial products meet by atomics, or by taking turns where blocks may wait.
TEST_P(Kernel, AtomicsJoinTheProductsOfASplitDepth) {
  const int parts = 4, tile = is_webgpu(*this) ? 16 : 64, depth = 2 * tile, rows = 2 * tile + 5;
  // Each column of b picks one column of a from each part.
  const Array a = array(bfloat16, {rows, std::int64_t{parts} * depth}, noise(1));
  const Array b = array(bfloat16, {a.shape[1], tile}, [&](At at) { return at.i % depth == 2 * at.j; });
  for (const bool queues : {false, true}) {
    if (queues && is_webgpu(*this)) continue;
    const Array c = blank(float32, {rows, tile}), turns = array(int32, {3}, [](At) { return 0; });
    run({3, parts}, [&] {
      hint({.persistent = true});
      const Tile row = block_id(0) * tile, part = block_id(1);
      Tile sum = zeros({tile, tile}, float32);
      for (const Tile k : range(part * depth, (part + 1) * depth, tile)) {
        sum = dot(load(input(a), {row, k}, {tile, tile}), load(input(b), {k, 0}, {tile, tile}), sum);
      }
      if (!queues) {
        atomic_add({output(c), {row, 0}}, sum, {.use_tma = true});
        return;
      }
      const View turn = output(turns)[block_id(0)];
      while_([&] { return atomic_load(turn, {.memory_order = MemoryOrder::acquire}) != part; }, {});
      store(output(c), {row, 0}, load(output(c), {row, 0}, {tile, tile}) + sum);
      atomic_add(turn, 1, {.memory_order = MemoryOrder::release});
    });
    expect(c, [&](At at) {
      double sum = untouched;
      for (int part = 0; part < parts; ++part) sum += a(at.i, part * depth + 2 * at.j);
      return sum;
    });
  }
}

TEST_P(Kernel, AtomicTicketsAreDrawnOnceAndReachTheWholeBlock) {
  const Array counter = array(int32, {}, [](At) { return 0; }), rows = blank(int32, {4096, 40});
  run({4096}, [&] {
    hint({.threads = target().emulated ? 16 : 128});
    const Tile ticket =
        atomic_add(output(counter), 1, {.memory_order = MemoryOrder::acq_rel, .return_prev = true}).value_or(0);
    store(output(rows), {ticket, 0}, ticket + iota({40}));
  });
  expect(counter, [](At) { return 4096; });
  expect(rows, [](At at) { return at.i + at.j; });
}

TEST_P(Kernel, AtomicsAreSeenByTheLoadsOfAPipelinedLoop) {
  const Array a = array(float16, {64, 128}, noise(1, 1)), b = array(float16, {32, 16}, noise(2, 1)),
              c = blank(float32, {64, 16});
  const Array first = array(float16, {32, 16}, noise(2, 1));
  run({1}, [&] {
    hint({.stages = 3});
    Tile sum = zeros({64, 16}, float32);
    for (const Tile k : range(0, input(a).shape(1), 32)) {
      atomic_add({output(b), {0, 0}, {32, 16}}, 1);
      sum = dot(load(input(a), {0, k}, {64, 32}), load(output(b), {0, 0}, {32, 16}), sum);
    }
    store(output(c), {0, 0}, sum);
  });
  expect(b, [&](At at) { return first(at.i, at.j) + 4; });
  expect(c, [&](At at) {
    double sum = 0;
    for (int k = 0; k < 128; ++k) sum += a(at.i, k) * (first(k % 32, at.j) + (k >> 5) + 1);
    return sum;
  });
}

}  // namespace
}  // namespace tegula::lang::test
