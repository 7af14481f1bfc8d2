#include "kernels/schedule/stencil.h"

#include <algorithm>

#include "core/extent.h"
#include "kernels/schedule/cost.h"

namespace tegula::kernels {
namespace {

/// Up to this many taps are unrolled.
constexpr std::int64_t few_taps = 9;
/// Each thread works out where its block lies, which takes as long as a few results do.
constexpr int threads = 64;
constexpr std::int64_t results_a_thread = 16;
/// Longer runs of a row gain nothing, and leave more of a last tile idle.
constexpr std::int64_t longest_run = 512;
/// A thread's instructions to find its block, and to find, check and make one load or store.
constexpr double setup_instructions = 200, access_instructions = 8;
/// How long an instruction that waits for the one before takes, against a barrier.
constexpr double barriers_an_instruction = 0.05;

bool has_adjacent_channels(const Stencil& problem) {
  return problem.x.strides[1] == 1 || problem.output.outputs.front().strides[1] == 1;
}

Shape choose_extent(const Stencil& problem, const Target& target) {
  const Shape& shape = problem.output.formula.shape;
  std::int64_t room = target.hides_latency() ? threads * results_a_thread : target.tile_elements();
  const auto take = [&](std::int64_t size, std::int64_t most) {
    const std::int64_t side = std::min({ceil_pow2(size), most, room});
    room /= side;
    return side;
  };
  const std::int64_t channels =
      take(shape[1], has_adjacent_channels(problem) ? std::min<std::int64_t>(32, room / 8) : 1);
  const std::int64_t width = take(shape[4], longest_run);
  const std::int64_t height = take(shape[3], room);
  // An interpreter pays for every element of a tile. Signals come in too many lengths for a kernel each.
  const bool exact = !target.has_threads() && shape[3] > 1;
  return {channels * take(ceil_div(shape[1], channels), room), exact ? std::min(height, shape[3]) : height,
          exact ? std::min(width, shape[4]) : width};
}

/// Whether neighbouring rows of results multiply the same rows of the input, and few enough to unroll.
bool may_share_rows(const Stencil& problem, const Target& target) {
  const auto& [down, across, transposed] = problem.sweep;
  return target.hides_latency() && problem.w && down.taps <= few_taps && across.taps <= few_taps &&
         down.dilation == 1 && down.stride < (transposed ? std::min<std::int64_t>(down.taps, 2) : down.taps);
}

/// Of a blocking in rows, in which a thread holds one vector of each. A step is a column of taps.
double seconds_of(const StencilBlocking& blocking, const Stencil& problem, const Target& target) {
  const auto& [down, across, transposed] = problem.sweep;
  const Shape& shape = problem.output.formula.shape;
  const std::int64_t elements = element_count(blocking.extent), vector = elements / blocking.hints.threads;
  const std::int64_t bytes = itemsize(problem.x.dtype), loads = down.reach(blocking.rows) + down.taps;
  const bool gathers_weights = has_adjacent_channels(problem) && problem.w->strides[0] != 1;
  const std::int64_t accesses = loads + (gathers_weights ? down.taps * (vector - 1) : 0);
  const std::int64_t conversions = bytes < 4 ? loads : 0;
  const double instructions = static_cast<double>((blocking.rows * down.taps + conversions) * vector) +
                              access_instructions * static_cast<double>(accesses) +
                              (setup_instructions + access_instructions * static_cast<double>(blocking.rows)) /
                                  static_cast<double>(across.taps);
  const Shape block{blocking.extent[0], blocking.rows, blocking.extent[2]};
  const Work work{.blocks = tile_count({shape[0], shape[2], shape[1], shape[3], shape[4]}, block),
                  .steps = across.taps,
                  .threads = blocking.hints.threads,
                  .registers = static_cast<int>(32 + blocking.rows * vector + loads * vector * bytes / 4),
                  .flops = 2 * instructions * blocking.hints.threads,
                  // The other columns of taps find most of it in the first cache.
                  .loaded_bytes = static_cast<double>(down.reach(blocking.rows) * elements * bytes) /
                                  static_cast<double>(std::min(across.taps, blocking.extent[2])),
                  .steps_ahead = blocking.unrolls_across ? static_cast<double>(across.taps) : 1,
                  .memory_bytes = static_cast<double>((element_count(problem.x.shape) + element_count(shape)) * bytes)};
  // In the last wave a thread has little beside it, and waits for each of its instructions.
  const double alone =
      instructions * static_cast<double>(across.taps) * barriers_an_instruction * target.rates.barrier_seconds;
  return estimate_seconds(work, target) + alone;
}

StencilBlocking in_shared_rows(const Stencil& problem, const Target& target) {
  const Sweep& sweep = problem.sweep;
  const std::int64_t vector = 16 / std::max(itemsize(problem.x.dtype), 2), elements = threads * vector;
  const std::int64_t line = 8 * vector;
  // Along the adjacent axis a tile has at least a sector, and otherwise the longest runs that waste no more.
  std::vector<Shape> extents;
  for (std::int64_t run = has_adjacent_channels(problem) ? line : elements; run >= 2 * vector; run /= 2) {
    extents.push_back(has_adjacent_channels(problem) ? Shape{run, 1, elements / run} : Shape{elements / run, 1, run});
  }
  if (has_adjacent_channels(problem)) extents.push_back({elements / 2, 1, 2});
  const Shape& shape = problem.output.formula.shape;
  const Shape extent =
      std::ranges::min(extents, {}, [&](const Shape& each) { return tile_count({shape[1], 1, shape[4]}, each); });

  std::vector<StencilBlocking> candidates;
  for (std::int64_t own = vector; own >= 2; own /= 2) {
    for (const std::int64_t rows : {1, 2, 4, 7, 8}) {
      const bool unrolls_across = rows * own * sweep.down.taps * sweep.across.taps <= target.max_unroll;
      if (elements / own <= target.max_threads)
        candidates.push_back({extent, true, rows, true, unrolls_across, {.threads = static_cast<int>(elements / own)}});
    }
  }
  return std::ranges::min(candidates, {},
                          [&](const StencilBlocking& each) { return seconds_of(each, problem, target); });
}

}  // namespace

StencilBlocking choose_blocking(const Stencil& problem, const Target& target) {
  if (may_share_rows(problem, target)) return in_shared_rows(problem, target);
  const auto& [down, across, transposed] = problem.sweep;
  const auto unrolls = [&](std::int64_t taps) { return taps <= few_taps && target.hides_latency(); };
  return {.extent = choose_extent(problem, target),
          .unrolls_down = down.taps == 1 || unrolls(down.taps * across.taps),
          .unrolls_across = unrolls(across.taps),
          .hints = {.threads = target.hides_latency() ? threads : 0}};
}

bool prefers_copied_weights(const Stencil& problem, const Target& target) {
  if (!may_share_rows(problem, target)) return false;
  Stencil copied = problem;
  copied.w->strides[0] = 1;
  const auto seconds = [&](const Stencil& each) { return seconds_of(in_shared_rows(each, target), each, target); };
  const auto bytes = static_cast<double>(2 * element_count(problem.w->shape) * itemsize(problem.w->dtype));
  return seconds(copied) + streaming_seconds(bytes, target) < seconds(problem);
}

}  // namespace tegula::kernels
