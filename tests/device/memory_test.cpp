// Loads, stores, views, grids and control flow.
#include "device/harness.h"

namespace tegula::lang::test {
namespace {

const Formula counting = [](At at) { return at.i * 100 + at.j + 1; };

TEST_P(Kernel, AddsVectors) {
  const Array a = array(float32, {1000}, noise(1)), b = array(float32, {1000}, noise(2)), c = blank(float32, {1000});
  run({4}, [&] {
    const Tile at = block_id(0) * 256;
    store(output(c), {at}, load(input(a), {at}, {256}) + load(input(b), {at}, {256}));
  });
  expect(c, [&](At at) { return a(at.i) + b(at.i); });
}

TEST_P(Kernel, CopiesOddSizesInOddTiles) {
  for (const Shape& tile : {Shape{16, 32}, Shape{5, 7}, Shape{1, 1}}) {
    SCOPED_TRACE(str(tile));
    const Array x = array(int32, {37, 53}, counting), y = blank(int32, {37, 53});
    run({ceil_div(37, tile[0]), ceil_div(53, tile[1])}, [&] {
      const std::vector<Tile> origin{block_id(0) * tile[0], block_id(1) * tile[1]};
      store(output(y), origin, load(input(x), origin, tile));
    });
    expect(y, counting);
  }
}

TEST_P(Kernel, FillsAndSkipsAroundNegativeOrigins) {
  const Array x = array(float32, {6, 12}, counting), padded = blank(float32, {16, 32}), cut = blank(float32, {8, 40});
  run({1}, [&] {
    const Tile tile = load(input(x), {-2, index_parameter(-3)}, {16, 32}, {.fill = -1});
    store(output(padded), {0, 0}, tile);
    store(output(cut), {-3, -5}, tile);
  });
  const auto want = [&](int i, int j) { return i >= 2 && i < 8 && j >= 3 && j < 15 ? x(i - 2, j - 3) : -1; };
  expect(padded, [&](At at) { return want(at.i, at.j); });
  expect(cut, [&](At at) { return at.j < 27 ? want(at.i + 3, at.j + 5) : untouched; });
}

TEST_P(Kernel, FollowsAnyStrides) {
  const Array base = array(float32, {24, 40}, counting);
  const std::vector<Array> views{base.strided({12, 20}, {40, 2}),        base.strided({12, 20}, {1, 40}),
                                 base.strided({12, 20}, {-40, -1}, 959), base.strided({12, 20}, {0, 1}, 3),
                                 base.strided({12, 20}, {40, 0}),        base.strided({12, 20}, {40, 1}, 1)};
  const Array read = blank(float32, {6, 12, 20}), written = blank(float32, {40, 12});
  run({1}, [&] {
    for (int i = 0; i < 6; ++i) store(output(read)[i], {0, 0}, load(input(views[i]), {0, 0}, {16, 32}));
  });
  run({1},
      [&] { store(output(written.strided({12, 20}, {-1, 24}, 11)), {0, 0}, load(input(base), {0, 0}, {16, 32})); });
  expect(read, [&](At at) { return views[at.i](at.j, at.k); });
  expect(written, [&](At at) { return at.i % 2 == 0 ? base(11 - at.j, at.i / 2) : untouched; });
}

TEST_P(Kernel, ObeysMasksAndFills) {
  const Array x = array(int32, {8, 16}, counting), keep = array(bool_, {8, 16}, noise(1, 1));
  const Array y = blank(int32, {4, 8, 16});
  run({1}, [&] {
    const Tile mask = load(input(keep), {0, 0}, {8, 16});
    const View out = output(y);
    store(out[0], {0, 0}, load(input(x), {0, 0}, {8, 16}, {.mask = mask, .fill = -iota({8, 16}, 1)}));
    store(out[1], {0, 0}, load(input(x), {0, 0}, {8, 16}), {.mask = mask});
    store(out[2], {0, 0}, load(input(x), {0, 0}, {8, 16}, {.mask = iota({16}) < 5}), {.mask = iota({8, 1}) > 2});
    store(out[3], {0, 0}, load(input(x), {0, 0}, {8, 16}, {.mask = block_id(0) > 0, .fill = parameter(9, int32)}));
    store(out[3], {0, 0}, zeros({8, 16}, int32), {.mask = block_id(0) > 0});
  });
  expect(y, [&](At at) {
    const double value = x(at.j, at.k);
    const bool kept = keep(at.j, at.k) != 0;
    return std::array<double, 4>{kept ? value : -at.k, kept ? value : untouched,
                                 at.j > 2 ? (at.k < 5 ? value : 0) : untouched, 9}[at.i];
  });
}

TEST_P(Kernel, GathersAndScattersRows) {
  // The last three would wrap to rows that exist, if they were cut to 32 bits.
  const std::array<std::int64_t, 8> rows{7, 0, -1, 3, 10, (1LL << 32) + 1, -(1LL << 32) + 2, INT64_MIN + 4};
  const Array ids = array(int64, {8}, [&](At at) { return rows[at.i]; });
  const Array x = array(float16, {10, 24}, counting), taken = blank(float16, {8, 24}), put = blank(float16, {10, 24});
  run({1}, [&] {
    const Tile row = load(input(ids), {0}, {8});
    store(output(taken), {0, 0}, load(input(x), {row, 0}, {8, 32}));
    store(output(put), {row, 0}, load(input(x), {0, 0}, {8, 32}));
  });
  expect(taken, [&](At at) { return rows[at.i] >= 0 && rows[at.i] < 10 ? x(static_cast<int>(rows[at.i]), at.j) : 0; });
  expect(put, [&](At at) {
    return at.i == 7 ? x(0, at.j) : at.i == 0 ? x(1, at.j) : at.i == 3 ? x(3, at.j) : untouched;
  });
}

TEST_P(Kernel, GathersColumnsElementsAndLoadedRows) {
  const Array x = array(int32, {9, 21}, counting), picks = array(uint32, {8, 16}, noise(3, 24));
  const Array row = array(int32, {}, [](At) { return 4; });
  const Array columns = blank(int32, {8, 16}), elements = blank(int32, {8, 16}), line = blank(int32, {9, 21});
  run({1}, [&] {
    store(output(columns), {0, 0}, load(input(x), {1, 20 - iota({16})}, {8, 16}));
    store(output(elements), {0, 0}, load(input(x), {iota({8, 1}), load(input(picks), {0, 0}, {8, 16})}, {8, 16}));
    const Tile at = load(input(row), {});
    store(output(line), {at + 1, 0}, load(input(x), {at, 0}, {32}));
  });
  expect(columns, [&](At at) { return x(at.i + 1, 20 - at.j); });
  expect(elements, [&](At at) { return picks(at.i, at.j) < 21 ? x(at.i, static_cast<int>(picks(at.i, at.j))) : 0; });
  expect(line, [&](At at) { return at.i == 5 ? x(4, at.j) : untouched; });
}

TEST_P(Kernel, NarrowsViews) {
  const Array x = array(int32, {10, 30}, counting), y = blank(int32, {8, 16}), z = blank(int32, {10, 30});
  const Array sizes = blank(int32, {4});
  run({1}, [&] {
    const View cut = input(x).narrow(0, index_parameter(6), 7).narrow(-1, 2, 100, index_parameter(3));
    store(output(y), {0, 0}, load(cut, {0, -1}, {8, 16}));
    store(output(z).narrow(1, 5, 3)[2], {0}, full({16}, 1, int32));
    store(output(z)[10], {0}, full({16}, 2, int32));
    store(output(sizes), {0}, cut.shape(0));
    store(output(sizes), {1}, cut.shape(1));
    store(output(sizes), {2}, input(x).narrow(0, index_parameter(11), 5).shape(0));
    store(output(sizes), {3}, input(x).narrow(0, index_parameter(-1), 5).shape(0));
  });
  expect(y, [&](At at) { return at.i < 4 && at.j >= 1 && at.j <= 10 ? x(6 + at.i, 3 * at.j - 1) : 0; });
  expect(z, [](At at) { return at.i == 2 && at.j >= 5 && at.j < 8 ? 1 : untouched; });
  expect(sizes, [](At at) { return std::array{4, 10, 0, 0}[at.i]; });
}

TEST_P(Kernel, ReinterpretsViews) {
  const Array bytes = array(uint8, {3, 24}, noise(1, 127)), words = array(uint32, {3, 6}, noise(2, 1 << 29));
  const Array joined = blank(uint32, {3, 4}), split = blank(uint16, {3, 12}), real = blank(float32, {4});
  run({1}, [&] {
    store(output(joined), {0, 0}, load(input(bytes).narrow(1, 8, 16).reinterpret(uint32), {0, 0}, {4, 4}));
    store(output(split), {0, 0}, load(input(words).reinterpret(uint16), {0, 0}, {4, 16}));
    store(output(real).reinterpret(int32), {0}, full({4}, 0x3fc00000, int32));
  });
  expect(joined, [&](At at) {
    double word = 0;
    for (int byte = 3; byte >= 0; --byte) word = word * 256 + bytes(at.i, 8 + 4 * at.j + byte);
    return word;
  });
  expect(split, [&](At at) { return words.bits({at.i, at.j / 2}) >> (at.j % 2 * 16); });
  expect(real, [](At) { return 1.5; });
}

TEST_P(Kernel, MovesEveryDtypeAndLeavesNeighboursAlone) {
  for (const Dtype dtype : supported()) {
    SCOPED_TRACE(str(dtype));
    const Array x = array(dtype, {256}, noise(1, dtype == bool_ ? 1 : 100));
    const Array aligned = blank(dtype, {256}), shifted = blank(dtype, {256}), spaced = blank(dtype, {256});
    run({4}, [&] {
      const Tile id = block_id(0);
      store(output(aligned), {id * 64}, load(input(x), {id * 64}, {64}));
      store(output(shifted.strided({97}, {1}, 3)), {id * 25}, load(input(x.strided({200}, {1}, 1)), {id * 25}, {25}));
      store(output(spaced.strided({64}, {3}, 1)), {id * 16}, load(input(x), {id * 16}, {16}));
    });
    const auto element = [&](bool written, int i) { return written ? from_bits(x.bits({i}), dtype) : untouched; };
    expect(aligned, [&](At at) { return element(true, at.i); });
    expect(shifted, [&](At at) { return element(at.i >= 3 && at.i < 100, at.i - 2); });
    expect(spaced, [&](At at) { return element(at.i % 3 == 1 && at.i < 192, at.i / 3); });
  }
}

TEST_P(Kernel, PassesScalarsOfEveryDtype) {
  std::vector<Array> results;
  for (const Dtype dtype : supported()) results.push_back(blank(dtype, {}));
  const auto value = [](Dtype dtype) {
    return is_floating(dtype) ? Scalar(-1.1) : dtype == bool_ ? 0 : -0x123456789abcdef;
  };
  // A browser binds only eight buffers.
  for (std::size_t first = 0; first < results.size(); first += 5) {
    run({1}, [&] {
      for (std::size_t i = first; i < std::min(first + 5, results.size()); ++i) {
        store(output(results[i]), {}, parameter(value(results[i].dtype), results[i].dtype));
      }
    });
  }
  for (const Array& result : results) expect(result, [&](At) { return value(result.dtype); });
}

TEST_P(Kernel, TakesEmptyArraysAndGrids) {
  const Array none = blank(float32, {0, 8}), y = blank(float32, {4, 8}), z = blank(float32, {4, 8});
  run({1}, [&] { store(output(y), {0, 0}, load(input(none), {0, 0}, {4, 8}, {.fill = 2})); });
  run({0}, [&] { store(output(z), {0, 0}, zeros({4, 8}, float32)); });
  expect(y, [](At) { return 2; });
  expect(z, [](At) { return untouched; });
}

TEST_P(Kernel, AddressesWith64BitIndices) {
  const Array x = array(float32, {40}, counting), y = blank(float32, {2, 40}), size = blank(int64, {});
  const std::int64_t rows = 5'000'000'000;
  run({2}, [&] {
    const View tall = input(x.strided({rows, 40}, {0, 1}));
    store(output(y)[block_id(0)], {0}, load(tall, {block_id(0) + index_parameter(rows - 1), 0}, {64}));
    store(output(size), {}, tall.shape(0), {.mask = block_id(0) == 0});
  });
  expect(y, [&](At at) { return at.i == 0 ? x(at.j) : 0; });
  expect(size, [&](At) { return rows; });
}

TEST_P(Kernel, SeesItsOwnStores) {
  const Array x = array(int32, {32, 32}, counting), scratch = blank(int32, {32, 32}), y = blank(int32, {32, 32});
  run({1}, [&] {
    const View memory = output(scratch);
    store(memory, {0, 0}, load(input(x), {0, 0}, {32, 32}));
    for ([[maybe_unused]] const Tile& step : range(index_parameter(3))) {
      store(memory, {0, 0}, load(memory, {31 - iota({32}), 0}, {32, 32}) + 1);
    }
    store(memory, {0, 0}, -load(memory, {31, 31}));
    store(output(y), {0, 0}, load(input(scratch.strided({32, 32}, {1, 32})), {0, 0}, {32, 32}));
  });
  expect(y, [&](At at) { return at.i + at.j == 0 ? -x(0, 31) - 3 : x(31 - at.j, at.i) + 3; });
}

TEST_P(Kernel, RunsEachBlockOfThreeAxes) {
  const Array y = blank(int32, {3, 5, 7});
  run({7, 5, 3}, [&] {
    const Tile size = grid_size(0) + grid_size(1) * 10 + grid_size(2) * 100;
    store(output(y), {block_id(2), block_id(1), block_id(0)},
          block_id(0) + block_id(1) * 10 + block_id(2) * 100 + size * 1000);
  });
  expect(y, [](At at) { return at.k + at.j * 10 + at.i * 100 + 357'000; });
}

TEST_P(Kernel, RunsMoreBlocksThanOneDispatchHolds) {
  constexpr int blocks = 196'608;
  for (const int axis : {0, 1}) {
    const Array y = blank(int32, {blocks + 9});
    run(axis == 0 ? Grid{blocks} : Grid{1, blocks}, [&] { store(output(y), {block_id(axis)}, block_id(axis)); });
    expect(y, [](At at) { return at.i < blocks ? at.i : untouched; });
  }
}

TEST_P(Kernel, CarriesTilesAroundLoops) {
  const Array x = array(float32, {5, 7, 100}, noise(1)), y = blank(float32, {6, 32}), steps = blank(int32, {6});
  run({6}, [&] {
    Tile total = full({32}, 0.5, float32);
    Tile count = 0;
    // The first block runs no step at all.
    for (const Tile& i : range(block_id(0))) {
      for (const Tile& j : range(1, 7, 2)) {
        for (const Tile& k : range(0, input(x).shape(2), 32)) {
          total += load(input(x), {i, j, k}, {32});
          count += 1;
        }
      }
    }
    store(output(y)[block_id(0)], {0}, total);
    store(output(steps), {block_id(0)}, count);
  });
  expect(y, [&](At at) {
    double total = 0.5;
    for (int i = 0; i < at.i; ++i) {
      for (int k = at.j; k < 100; k += 32) total += x(i, 1, k) + x(i, 3, k) + x(i, 5, k);
    }
    return total;
  });
  expect(steps, [](At at) { return at.i * 12; });
}

TEST_P(Kernel, SwapsCarriedTiles) {
  const Array y = blank(int32, {3, 40});
  run({1}, [&] {
    Tile a = iota({40}), b = iota({40}) * 2, c = zeros({40}, int32);
    for ([[maybe_unused]] const Tile& step : range(index_parameter(5))) {
      c = a - c;
      std::swap(a, b);
    }
    for (const Tile& never : range(0, 10, index_parameter(0))) c += never + 1;
    store(output(y)[0], {0}, a);
    store(output(y)[1], {0}, b);
    store(output(y)[2], {0}, c);
  });
  expect(y, [](At at) { return at.j * std::array{2, 1, -1}[at.i]; });
}

TEST_P(Kernel, BranchesOnBlocksAndOnData) {
  const Array x = array(int32, {6, 8, 24}, noise(1)), y = blank(int32, {6, 8, 24});
  run({6}, [&] {
    const Tile id = block_id(0);
    Tile tile = load(input(x)[id], {0, 0}, {8, 24});
    if_(id % 2 == 0, [&] { if_(sum(tile) > 0, [&] { tile = tile + max(tile); }); }, [&] { tile = -tile; });
    if_(id == 3, [&] { tile = 9; });
    if_(id != 5, [&] { store(output(y)[id], {0, 0}, tile); });
  });
  expect(y, [&](At at) -> double {
    if (at.i % 2 == 1) return at.i == 5 ? untouched : at.i == 3 ? 9 : -x(at.i, at.j, at.k);
    double total = 0, largest = -inf;
    for (int n = 0; n < 8 * 24; ++n) {
      total += x(at.i, n / 24, n % 24);
      largest = std::max(largest, x(at.i, n / 24, n % 24));
    }
    return x(at.i, at.j, at.k) + (total > 0 ? largest : 0);
  });
}

TEST_P(Kernel, LoopsWhileDataSaysSo) {
  const Array y = blank(int32, {3, 20}), rounds = blank(int32, {3});
  run({3}, [&] {
    Tile n = iota({20}) * block_id(0) + 1, steps = zeros({20}, int32), tests = 0;
    while_([&] { return tests += 1, max(n) > 1; },
           [&] {
             steps += n > 1;
             n = where(n == 1, 1, where(n % 2 == 0, n / 2, 3 * n + 1));
           });
    store(output(y)[block_id(0)], {0}, steps);
    store(output(rounds), {block_id(0)}, tests);
  });
  const auto collatz = [](int n) {
    int steps = 0;
    for (; n > 1; ++steps) n = n % 2 == 0 ? n / 2 : 3 * n + 1;
    return steps;
  };
  expect(y, [&](At at) { return collatz(at.j * at.i + 1); });
  expect(rounds, [&](At at) {
    int longest = 0;
    for (int j = 0; j < 20; ++j) longest = std::max(longest, collatz(j * at.i + 1));
    return longest + 1;
  });
}

TEST_P(Kernel, ReportsAFailedCheckOnce) {
  const Array y = blank(int32, {100});
  const auto kernel = [&](std::int64_t bad) {
    return [&, bad] {
      const Tile position = iota({25}) + block_id(0) * 25;
      check(position != index_parameter(bad), "position {} is bad, as is {}",
            {position, astype(position, int64) * -100'000'000'000});
      check(block_id(0) < 4, "never raised");
      store(output(y), {block_id(0) * 25}, position);
    };
  };
  run_failing({4}, kernel(61), "position 61 is bad, as is -6100000000000");
  run({4}, kernel(100));
  expect(y, [](At at) { return at.i; });
}

}  // namespace
}  // namespace tegula::lang::test
