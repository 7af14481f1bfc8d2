#include "kernels/schedule/sort.h"

#include <algorithm>
#include <cmath>

#include "core/extent.h"

namespace tegula::kernels {
namespace {

/// Few elements to a thread keep a small sort's chain of instructions short.
lang::Hints hints_for(std::int64_t elements, std::int64_t most_threads = 512) {
  return {.threads = static_cast<int>(std::clamp<std::int64_t>(ceil_pow2(elements) / 4, 32, most_threads))};
}

}  // namespace

std::int64_t tile_length(const Sort& sort, const Target& target) {
  if (!target.has_threads()) return 16384;
  // Typed memory may hold a tile twice, once in each of its arrays.
  return std::min<std::int64_t>(
      2 * target.tile_elements(),
      floor_pow2(target.local_bytes / (target.typed_shared_memory ? 2 : 1) / std::max(sort.itemsize, 4)));
}

SortBlocking choose_tile_blocking(const Sort& sort, const Target& target) {
  const std::int64_t longest = tile_length(sort, target), length = sort.shape[1];
  const bool alone = !target.has_threads();
  const std::int64_t columns = std::min(alone ? length : std::max<std::int64_t>(ceil_pow2(length), 16), longest);
  const std::int64_t rows =
      alone ? std::min(sort.shape[0], longest / columns) : ceil_div(std::min<std::int64_t>(longest, 512), columns);
  return {{rows, columns}, hints_for(rows * columns)};
}

// Smaller blocks let a short pass run in one wave. Shaders, which test every access, need the threads more.
lang::Hints choose_pass_hints(const Sort& sort, const Target& target) {
  const std::int64_t length = tile_length(sort, target);
  const bool few = sort.shape[0] * ceil_div(sort.shape[1], length) <= std::int64_t{2} * target.compute_units;
  return hints_for(length, few && !target.typed_shared_memory ? 256 : 512);
}

// A wider digit saves passes, but leaves shorter runs to store and more counts to sum.
std::vector<Digit> choose_digits(const Sort& sort, const Target& target) {
  const int widest = std::max(exact_log2(tile_length(sort, target)) - 2, 6);
  const auto passes = static_cast<int>(ceil_div(sort.bits, widest));
  const int bits = std::max(static_cast<int>(ceil_div(sort.bits, passes)), std::min(widest, 8));
  std::vector<Digit> digits;
  for (int shift = 0; shift < sort.bits; shift += bits) digits.push_back({shift, bits});
  return digits;
}

std::int64_t choose_selection_run(const Sort& sort, std::int64_t kept, const Target& target) {
  const auto [rows, length] = std::pair(sort.shape[0], sort.shape[1]);
  const std::int64_t tile = tile_length(sort, target);
  // The leaders and the chosen runs are both sorted, so they are about as many. A run is at least a few vectors.
  const auto balanced = static_cast<std::int64_t>(std::sqrt(length / kept));
  const std::int64_t run = std::clamp<std::int64_t>(ceil_pow2(balanced), 32, 256);
  const std::int64_t spared_tiles =
      rows * (ceil_div(length, tile) - ceil_div(length / run, tile) - ceil_div(kept * run, tile));
  // It takes three more launches, each as long as a wave of tiles.
  return length <= INT32_MAX / 2 && spared_tiles > 3 * target.compute_units ? run : 0;
}

}  // namespace tegula::kernels
