// Seven uses of atomics, each checked against plain loops.
//
//   example_atomics [DEVICE]
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <exception>
#include <numeric>
#include <vector>

#include "tegula/error.h"
#include "tegula/launch.h"
#include "tegula/ops/creation.h"

namespace tg = tegula;
using namespace tg::lang;

namespace {

// Whole numbers in [0, range) without a pattern. Their sums are exact, so the order of the additions does not show.
template <class T>
std::vector<T> numbers(std::int64_t count, int range, std::uint32_t seed = 1) {
  std::vector<T> values(count);
  for (T& value : values) value = static_cast<T>(((seed = seed * 1664525 + 1013904223) >> 8) % range);
  return values;
}

// An index tile picks the bin of each sample. The fill lies outside the bins, so the overhang counts for nothing.
void histogram(const View& samples, const View& bins) {
  atomic_add({bins, {load(samples, {block_id(0) * 256}, {256}, {.fill = -1})}}, 1);
}

bool run_histogram(const tg::Device& device) {
  const auto samples = numbers<int>(10'000, 50);
  std::vector<int> want(50);
  for (const int sample : samples) ++want[sample];
  const auto [bins] =
      tg::launch(histogram, {40}, tg::asarray(samples, {10'000}, {.device = device}), tg::out({50}, tg::int32, 0));
  return bins.to_vector<int>() == want;
}

// Each block reduces its tile, so that only one value of each meets the others'.
void global_maximum(const View& x, const View& largest) {
  atomic_max(largest, max(load(x, {block_id(0) * 256}, {256}, {.fill = -INFINITY})));
}

bool run_global_maximum(const tg::Device& device) {
  const auto x = numbers<float>(10'000, 1'000'000);
  const auto [largest] = tg::launch(global_maximum, {40}, tg::asarray(x, {10'000}, {.device = device}),
                                    tg::out({}, tg::float32, -INFINITY));
  return largest.to_vector<float>()[0] == std::ranges::max(x);
}

// No two blocks draw the same ticket, so each has a place of its own in the queue.
void ticket_counter(const View& counter, const View& queue) {
  const std::optional<Tile> ticket = atomic_add(counter, 1, {.return_prev = true});
  store(queue, {ticket.value_or(0)}, block_id(0));
}

bool run_ticket_counter(const tg::Device& device) {
  const tg::Tensor counter = tg::zeros({}, {.dtype = tg::int32, .device = device});
  const auto [drawn, queue] = tg::launch(ticket_counter, {1000}, tg::inout(counter), tg::out({1000}, tg::int32, -1));
  std::vector<int> blocks(1000);
  std::iota(blocks.begin(), blocks.end(), 0);
  return drawn.to_vector<int>()[0] == 1000 && std::ranges::is_permutation(queue.to_vector<int>(), blocks);
}

// The third axis of the grid splits the depth, and the partial products meet in c.
void split_k_matmul(const View& a, const View& b, const View& c) {
  const Tile row = block_id(0) * 16, col = block_id(1) * 16;
  Tile sum = zeros({16, 16}, tg::float32);
  for (const Tile& k : range(block_id(2) * 16, a.shape(1), grid_size(2) * 16)) {
    sum = dot(load(a, {row, k}, {16, 16}), load(b, {k, col}, {16, 16}), sum);
  }
  atomic_add({c, {row, col}}, sum, {.use_tma = true});
}

bool run_split_k_matmul(const tg::Device& device) {
  const std::int64_t m = 20, k = 500, n = 28;
  const auto a = numbers<float>(m * k, 8), b = numbers<float>(k * n, 8, 2);
  std::vector<float> want(m * n);
  for (std::int64_t i = 0; i < m * n; ++i) {
    for (std::int64_t j = 0; j < k; ++j) want[i] += a[i / n * k + j] * b[j * n + i % n];
  }
  const auto [c] = tg::launch(split_k_matmul, {2, 2, 4}, tg::asarray(a, {m, k}, {.device = device}),
                              tg::asarray(b, {k, n}, {.device = device}), tg::out({m, n}, tg::float32, 0));
  return c.to_vector<float>() == want;
}

// A block for each token adds its gradient to that token's row of an embedding, two halves at a time.
void accumulate_gradients(const View& tokens, const View& gradients, const View& table) {
  atomic_addx2(table[load(tokens, {block_id(0)})], gradients[block_id(0)]);
}

bool run_accumulate_gradients(const tg::Device& device) {
  const std::int64_t count = 300, rows = 10, width = 6;
  const auto tokens = numbers<int>(count, rows);
  const auto gradients = numbers<float>(count * width, 8, 2);
  std::vector<float> want(rows * width);
  for (std::int64_t i = 0; i < count * width; ++i) want[tokens[i / width] * width + i % width] += gradients[i];
  const auto [table] =
      tg::launch(accumulate_gradients, {count}, tg::asarray(tokens, {count}, {.device = device}),
                 tg::asarray(gradients, {count, width}, {.device = device}), tg::out({rows, width}, tg::float16, 0));
  return table.to_vector<float>() == want;
}

// Each splat adds its colour, weighted by its alpha, to the four channels of a pixel at once.
void blend_splats(const View& pixels, const View& colours, const View& image) {
  const Tile first = block_id(0) * 32;
  const Tile alpha = load(colours, {first, 3}, {32, 1});
  const Tile weighted = where(iota({4}) == 3, alpha, load(colours, {first, 0}, {32, 4}) * alpha);
  atomic_addx4({image, {load(pixels, {first}, {32}, {.fill = -1}), 0}}, weighted);
}

bool run_blend_splats(const tg::Device& device) {
  const std::int64_t count = 1000, area = 64;
  const auto pixels = numbers<int>(count, area);
  const auto colours = numbers<float>(count * 4, 16, 2);
  std::vector<float> want(area * 4);
  for (std::int64_t i = 0; i < count * 4; ++i)
    want[std::int64_t{pixels[i / 4]} * 4 + i % 4] += colours[i | 3] * (i % 4 == 3 ? 1 : colours[i]);
  const auto [image] =
      tg::launch(blend_splats, {32}, tg::asarray(pixels, {count}, {.device = device}),
                 tg::asarray(colours, {count, 4}, {.device = device}), tg::out({area, 4}, tg::float32, 0));
  return image.to_vector<float>() == want;
}

// An even block fills a row and raises its flag. The next block waits for that, and is then sure to see the whole row.
void produce_and_consume(const View& rows, const View& flags, const View& sums) {
  const Tile pair = block_id(0) / 2;
  const auto produce = [&] {
    store(rows, {pair, 0}, pair + iota({64}));
    atomic_store(flags[pair], 1, {.memory_order = MemoryOrder::release});
  };
  const auto consume = [&] {
    while_([&] { return atomic_load(flags[pair], {.memory_order = MemoryOrder::acquire}) == 0; }, {});
    store(sums, {pair}, sum(load(rows, {pair, 0}, {64})));
  };
  if_(block_id(0) % 2 == 0, produce, consume);
}

bool run_produce_and_consume(const tg::Device& device) {
  const std::int64_t pairs = 5000;
  std::vector<int> want(pairs);
  for (int pair = 0; pair < pairs; ++pair) want[pair] = 64 * pair + 64 * 63 / 2;
  const tg::Tensor lowered = tg::zeros({pairs}, {.dtype = tg::int32, .device = device});
  const auto [rows, flags, sums] = tg::launch(produce_and_consume, {2 * pairs}, tg::out({pairs, 64}, tg::int32),
                                              tg::inout(lowered), tg::out({pairs}, tg::int32));
  return sums.to_vector<int>() == want;
}

// WebGPU cannot order one block's accesses with another's, and says so.
bool report(const char* name, bool (*run)(const tg::Device&), const tg::Device& device) try {
  const bool right = run(device);
  std::printf("%s: %s\n", name, right ? "correct" : "WRONG");
  return right;
} catch (const tg::Error& error) {
  if (error.code() != tg::ErrorCode::unsupported) throw;
  std::printf("%s: refused: %s\n", name, error.what());
  return true;
}

}  // namespace

int main(int argc, char** argv) try {
  const tg::Device device = tg::device(argc > 1 ? argv[1] : "auto");
  std::printf("on %s (%s)\n", device.name().c_str(), device.description().c_str());
  bool right = report("histogram", run_histogram, device);
  right &= report("global maximum", run_global_maximum, device);
  right &= report("ticket counter", run_ticket_counter, device);
  right &= report("split-K matmul", run_split_k_matmul, device);
  right &= report("float16 gradients", run_accumulate_gradients, device);
  right &= report("RGBA blending", run_blend_splats, device);
  right &= report("producer and consumer", run_produce_and_consume, device);
  return right ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
