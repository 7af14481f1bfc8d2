// Top-k and top-p ask the same question: what is the highest rank such that the tokens at or above it weigh enough? It
// is answered one hexadecimal digit of the rank at a time. Few tokens are in the running, so each kernel passes over
// the strips of a row whose largest score is too low.
#include "llm/engine/draw.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>

#include "core/extent.h"
#include "lang/random.h"
#include "tegula/lang_library.h"
#include "tegula/launch.h"
#include "tegula/ops.h"

namespace tegula::llm {
namespace {

using lang::Tile;
using lang::View;

constexpr std::int64_t strip = 256;
constexpr int digit_bits = 4;
constexpr std::int64_t digits = 1 << digit_bits;
constexpr float dropped = std::numeric_limits<float>::lowest();
constexpr double minus_infinity = -std::numeric_limits<double>::infinity();

/// Unsigned integers in the order of the floats, for tiles and tensors alike.
template <class Array>
Array rank_of(const Array& scores) {
  constexpr std::uint32_t sign = 1U << 31;
  const Array bits = bitcast(scores, uint32);
  return where(bits >= sign, ~bits, bits | sign);
}

/// What the kernels know of each row, as [rows, 1] each. They get it as one array, since bindings are few.
struct Limits {
  Tensor least_rank;  ///< No lower token is kept.
  Tensor top, temperature;

  Tensor with(const Tensor& goal) const {
    return concat({least_rank, bitcast(top, uint32), bitcast(temperature, uint32), bitcast(goal, uint32)}, 1);
  }
};

/// One row, within a kernel.
struct Row {
  Row(const View& all_scores, const View& all_maxima, const View& limits)
      : number(lang::block_id(1)),
        scores(all_scores[number]),
        maxima(all_maxima[number]),
        least_rank(load(limits, {number, 0})),
        top(bitcast(load(limits, {number, 1}), float32)),
        temperature(bitcast(load(limits, {number, 2}), float32)),
        goal(bitcast(load(limits, {number, 3}), float32)) {}

  Tile scores_of(const Tile& first, std::int64_t count = 1) const {
    return load(scores, {first * strip}, {count * strip}, {.fill = minus_infinity});
  }
  /// The logarithms of the tokens' weights, of which the largest is 1.
  Tile scaled(const Tile& some) const { return (some - top) / temperature; }

  Tile number;
  View scores, maxima;
  Tile least_rank, top, temperature, goal;
};

constexpr std::int64_t strips_at_once = 8;

void maxima_kernel(const View& scores, const View& maxima) {
  const Tile first = lang::block_id(0) * strips_at_once, row = lang::block_id(1);
  const Tile some = load(scores, {row, first * strip}, {strips_at_once * strip}, {.fill = minus_infinity});
  store(maxima, {row, first}, max(reshape(some, {strips_at_once, strip}), {.axis = 1}));
}

struct Search {
  bool counts = false;  ///< Each token weighs 1.
  std::int64_t most_blocks = 0;
};

/// Picks the best of the last pass's `bounds`, and weighs this block's tokens against each digit that could follow.
void refine_kernel(const Search& search, const View& scores, const View& maxima, const View& limits, const View& bounds,
                   const View& masses, const Tile& shift, const View& next_bounds, const View& next_masses) {
  // Its time is latency, so many small blocks do best.
  lang::hint({.threads = std::min(64, lang::target().max_threads)});
  const Row row(scores, maxima, limits);
  const Tile block = lang::block_id(0);
  const Tile reached = sum(load(masses, {row.number, 0, 0}, {search.most_blocks, digits}), {.axis = 0}) >= row.goal;
  const Tile best = max(where(reached, load(bounds, {row.number, 0}, {digits}), load(bounds, {row.number, 0})));
  const Tile candidates = best | (astype(lang::iota({digits}), uint32) << astype(maximum(shift, 0), uint32));
  store(next_bounds, {row.number, 0}, candidates, {.mask = block == 0});

  Tile mass = lang::zeros({digits, strip}, float32);
  for (const Tile& which : lang::range(block, where(shift < 0, 0, maxima.shape(1)), lang::grid_size(0))) {
    lang::if_(rank_of(load(row.maxima, {which})) >= maximum(best, row.least_rank), [&] {
      const Tile some = row.scores_of(which), ranks = rank_of(some);
      const Tile weights = where(ranks >= row.least_rank, search.counts ? Tile(1.0F) : exp(row.scaled(some)), 0);
      mass += where(ranks >= expand_dims(candidates, 1), weights, 0);
    });
  }
  store(next_masses, {row.number, block, 0}, sum(mass, {.axis = 1}));
}

/// The highest rank [rows, 1] at which the tokens reach their goal, or 0. That is `amount` tokens if it `counts`, and
/// otherwise that part of their weight.
Tensor find_threshold(const Tensor& scores, const Tensor& maxima, const Limits& limits, bool counts,
                      const Tensor& amount) {
  // Each block reads the masses of all those of its row, so many rows get fewer each, and so does a host.
  const std::int64_t rows = scores.shape(0);
  const Search search{counts, !scores.device().target().has_threads() ? 16 : rows <= 4 ? 128 : 64};
  const std::int64_t blocks = std::min(ceil_div(maxima.shape(1), 4), search.most_blocks);
  std::array state{zeros({rows, digits}, {.dtype = uint32, .device = scores.device()}),
                   zeros({rows, blocks, digits}, {.device = scores.device()})};
  Tensor known = limits.with(amount);
  // One more pass picks the last digit, which makes the answer its first bound.
  for (int shift = 32 - digit_bits; shift >= -digit_bits; shift -= digit_bits) {
    state = launch({.name = "refine_threshold"}, refine_kernel, {shift < 0 ? 1 : blocks, rows}, search, scores, maxima,
                   known, state[0], state[1], shift, out({rows, digits}, uint32), out({rows, blocks, digits}, float32));
    if (counts || shift < 32 - digit_bits) continue;
    // The first pass has weighed all the tokens. The best weighs 1, so it is kept even when the part is 0.
    known = limits.with(maximum(amount * sum(slice(state[1], 2, {.stop = 1}), {.axis = 1}), 0.5));
  }
  return slice(state[0], 1, {.stop = 1});
}

/// The largest of some scores plus Gumbel noise is a draw from their softmax. A block takes `count` strips.
void perturb_kernel(std::int64_t count, const View& scores, const View& maxima, const View& limits,
                    const View& floor_and_noise, const View& keys, const View& positions, const View& results) {
  // The noise lies between -3 and 18, so no lower token can win.
  constexpr double hopeless = -21;
  const Row row(scores, maxima, limits);
  const Tile first = lang::block_id(0) * count, floor = maximum(load(floor_and_noise, {row.number, 0}), hopeless);
  const auto is_kept = [&](const Tile& some) { return rank_of(some) >= row.least_rank && row.scaled(some) >= floor; };
  Tile result = lang::full({count * strip}, dropped, float32);
  lang::if_(is_kept(max(load(row.maxima, {first}, {count}, {.fill = minus_infinity}))), [&] {
    const lang::Words key = lang::threefry({load(keys, {row.number, 0}), load(keys, {row.number, 1})},
                                           {lang::zeros({}, uint32), astype(load(positions, {row.number}), uint32)});
    const Tile uniform = lang::random_uniform(astype(key[0], uint64) << 32 | astype(key[1], uint64),
                                              astype(first * strip + lang::iota({count * strip}), uint32), float32);
    const Tile noise = -log(-log1p(-maximum(uniform, 0x1p-25))) * load(floor_and_noise, {row.number, 1});
    const Tile some = row.scores_of(first, count);
    result = where(is_kept(some), row.scaled(some) + noise, result);
  });
  store(results, {row.number, first * strip}, where(isfinite(row.top), result, row.top));
}

}  // namespace

Tensor perturb(const Tensor& scores, const DrawSettings& settings) {
  const std::int64_t rows = scores.shape(0), strips = ceil_div(scores.shape(1), strip);
  const auto [maxima] = launch({.name = "strip_maxima"}, maxima_kernel, {ceil_div(strips, strips_at_once), rows},
                               scores, out({rows, strips}, float32));
  Limits limits{zeros({rows, 1}, {.dtype = uint32, .device = scores.device()}),
                max(maxima, {.axis = 1, .keepdims = true}), settings.temperature};
  if (settings.top_k) {
    // There are k tokens as high as the k-th of the maxima.
    const Tensor ranked = rank_of(sort(maxima, {.descending = true}));
    limits.least_rank =
        take_along_axis(ranked, astype(minimum(*settings.top_k - 1, strips), int32), {1, IndexMode::drop});
    limits.least_rank = find_threshold(scores, maxima, limits, /*counts=*/true, *settings.top_k);
  }
  if (settings.top_p) {
    limits.least_rank =
        maximum(limits.least_rank, find_threshold(scores, maxima, limits, /*counts=*/false, *settings.top_p));
  }
  // Where most strips count, longer tiles cost less.
  const std::int64_t count = settings.top_k || settings.top_p ? 1 : 4;
  return launch({.name = "perturb"}, perturb_kernel, {ceil_div(strips, count), rows}, count, scores, maxima,
                limits.with(settings.temperature), settings.floor_and_noise, settings.keys, settings.positions,
                out(scores.shape(), float32))[0];
}

}  // namespace tegula::llm
