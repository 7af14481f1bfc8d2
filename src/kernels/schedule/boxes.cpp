#include "kernels/schedule/boxes.h"

#include <algorithm>
#include <numeric>

#include "core/extent.h"
#include "kernels/axes.h"
#include "kernels/schedule/cost.h"
#include "kernels/tuning.h"

namespace tegula::kernels {
namespace {

/// TMA moves a row of up to this many bytes at a time, and takes as long for a shorter one.
constexpr std::int64_t panel_bytes = 128;
/// The producer claims a slot for each load, and starts a copy for each of its panels, one after another. Each of these
/// takes it as long as so many barriers.
constexpr double barriers_a_command = 1.25;
/// A gather counts as so many of those, and one more for so many of its bytes. Its threads have registers for only a
/// few.
constexpr std::int64_t commands_a_gather = 4, gathered_bytes_a_command = 4096, most_gathered_bytes = 16384;
constexpr std::int64_t most_accumulators = 128, spare_registers = 40;

}  // namespace

Shape choose_box(const Shape& places, std::int64_t count, const std::function<bool(const Shape&)>& allowed) {
  Shape best;
  for (std::int64_t width = count; width > 0; width /= 2) {
    for (std::int64_t height = count / width; height > 0; height /= 2) {
      const Shape box{count / width / height, height, width};
      if ((!allowed || allowed(box)) && (best.empty() || tile_count(places, box) < tile_count(places, best)))
        best = box;
    }
  }
  return best;
}

void add_candidates(const BoxProduct& product, std::int64_t splits, const Target& target,
                    std::vector<RankedBlocking>& found) {
  const MatrixInstruction& mma = *target.matrix_instruction(product.dtype, product.dtype);
  const std::int64_t m = product.m, k = product.k, bytes = itemsize(product.dtype);
  const std::int64_t n = std::reduce(product.strips.begin(), product.strips.end()), strips = std::ssize(product.strips);
  const int threads = (m > mma.m ? 2 : 1) * mma.threads();
  if (m * n > most_accumulators * threads || (product.gathers_left && m * k * bytes > most_gathered_bytes)) return;
  // A step of less than a panel is soon done, so more of them are loaded ahead.
  const std::int64_t step_bytes = (m + n) * k * bytes;
  const int stages = k * bytes < panel_bytes && 8 * step_bytes < target.local_bytes ? 8 : 4;
  ProductBlocking tile{m, n, k, {.threads = threads, .stages = stages, .persistent = true}};

  std::int64_t loaded = 0, commands = 0;
  const auto count_load = [&](std::int64_t side, bool along_k) {
    const std::int64_t panels = ceil_div((along_k ? k : side) * bytes, panel_bytes);
    loaded += (along_k ? side : k) * panels * panel_bytes;
    commands += 1 + panels;
  };
  count_load(m, product.left_along_k);
  if (product.gathers_left) commands += commands_a_gather + m * k * bytes / gathered_bytes_a_command;
  for (const std::int64_t width : product.strips) count_load(width, product.right_along_k);
  const std::int64_t bands = m / mma.m;
  // Two warpgroups take all of a compute unit's registers between them and the producer.
  Work work{.threads = threads + mma.threads(),
            .registers = static_cast<int>(m > mma.m ? 168 : m * n / threads + spare_registers),
            .shared_bytes = stages * step_bytes,
            .matrix_seconds = 2.0 * static_cast<double>(m * n * k) / mma.flops,
            .loaded_bytes = static_cast<double>(loaded),
            .shared_traffic = static_cast<double>(bands * (strips * mma.m + n) * k * bytes),
            .steps_ahead = stages - 1.0,
            .has_producer = true,
            .memory_bytes = static_cast<double>((product.operand_elements + product.results) * bytes)};
  const std::int64_t resident = resident_blocks(work, target);
  if (resident == 0) return;

  const auto add_split = [&](std::int64_t count) {
    constexpr std::int64_t part_bytes = 4;
    tile.splits = count;
    work.blocks = product.tiles * count;
    work.steps = ceil_div(product.steps, count);
    work.stored_bytes =
        static_cast<double>(product.results * (count > 1 ? part_bytes : bytes)) / static_cast<double>(product.tiles);
    const std::int64_t in_turn = ceil_div(work.blocks, resident * target.compute_units) * work.steps * commands;
    const double starting = static_cast<double>(in_turn) * barriers_a_command * target.rates.barrier_seconds;
    const double adding =
        count > 1 ? streaming_seconds(static_cast<double>(product.results * part_bytes * count), target) : 0;
    found.push_back(
        {tile, std::max(estimate_seconds(work, target), streaming_seconds(work.memory_bytes / 2, target) + starting) +
                   adding});
  };
  add_split(std::max<std::int64_t>(splits, 1));
  // As many as fill the device a whole number of times.
  for (std::int64_t turns = 1; splits == 0 && turns <= 8; ++turns) {
    const std::int64_t count = std::min(turns * target.compute_units / product.tiles, product.steps / 2);
    if (count > tile.splits) add_split(count);
  }
}

RankedBlocking pick(std::vector<RankedBlocking> candidates) {
  std::ranges::stable_sort(candidates, {}, &RankedBlocking::seconds);
  return candidates[tunable_choice(candidates.size())];
}

}  // namespace tegula::kernels
