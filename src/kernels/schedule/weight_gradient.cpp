#include "kernels/schedule/weight_gradient.h"

#include <algorithm>
#include <numeric>
#include <optional>

#include "core/extent.h"
#include "kernels/axes.h"
#include "kernels/patches.h"
#include "kernels/schedule/boxes.h"

namespace tegula::kernels {
namespace {

/// A product of fewer rows, columns or terms is padded to this many.
constexpr std::int64_t least_side = 16;
/// A part of a sum has at least this many terms, to be worth storing.
constexpr std::int64_t shortest_part = 512;
/// Gathering more rows would take more registers than a producer has.
constexpr std::int64_t most_gathered_rows = 64;
/// Boxes that overhang the places pay while they take up to so many times the work of a gather.
constexpr double most_work_of_boxes = 1.25, most_work_by_tma = 2;

/// For `count` sums, each of about `terms` outer products of a row of `left` and one of `right`.
ProductSizes sizes_of(const lang::Operand& left, const lang::Operand& right, std::int64_t count, std::int64_t terms) {
  return {.m = std::max(left.shape.back(), least_side),
          .n = std::max(right.shape.back(), least_side),
          .k = std::max(terms, least_side),
          .batch = count,
          .dtype = left.dtype,
          .aligned = has_aligned_rows(left) && has_aligned_rows(right)};
}

/// Takes the tile that suits many blocks, and splits the sums until those fill the device.
ProductBlocking filling_the_device(ProductSizes sizes, const Target& target) {
  const std::int64_t count = sizes.batch, most_splits = std::max<std::int64_t>(sizes.k / shortest_part, 1);
  sizes.batch *= most_splits;
  ProductBlocking tile =
      compiles_slowly(target) ? ProductBlocking{16, 16, 4, {.threads = 16}} : choose_blocking(sizes, target);
  if (target.has_threads()) tile.k = std::min(tile.k, most_gathered_rows);
  const bool small_blocks = target.has_threads() && matrix_instruction_for(sizes, target) == nullptr;
  const std::int64_t wanted = std::int64_t{small_blocks ? 4 : 1} * target.compute_units;
  const std::int64_t blocks = count * ceil_div(sizes.m, tile.m) * ceil_div(sizes.n, tile.n);
  tile.splits = std::clamp<std::int64_t>(wanted / blocks, 1, most_splits);
  return tile;
}

Shape places_of(const FilterGradient& problem) {
  const Shape& shape = problem.places.shape;
  return {shape[0], shape[2], shape[3]};
}

/// The box of `count` places, unless they then take more than `most` times their work. Beside the places
/// its taps may see only zeros: other elements need not be finite.
Shape choose_box(const FilterGradient& problem, std::int64_t count, bool has_one_tap, double most,
                 const Target& target) {
  const Shape places = places_of(problem);
  const auto fits = [&](const Shape& box, int axis, const Slide& slide) {
    return places[axis] % box[axis] == 0 ||
           (has_one_tap && (places[axis] + 1) * slide.stride >= problem.images.shape[axis + 1]);
  };
  const auto allowed = [&](const Shape& box) { return fits(box, 1, problem.down) && fits(box, 2, problem.across); };
  Shape box = target.has_threads() ? kernels::choose_box(places, count, allowed) : Shape{1, 1, count};
  const bool pays =
      !box.empty() && allowed(box) &&
      static_cast<double>(tile_count(places, box) * count) <= most * static_cast<double>(element_count(places));
  return pays ? box : Shape{};
}

/// By TMA. Taps may share a block, and so each tile of the cotangents.
std::optional<FilterGradientBlocking> in_boxes(const FilterGradient& problem, std::int64_t splits,
                                               const Target& target) {
  const auto& [images, cotangents, down, across] = problem;
  if (!suits_bulk_copy(images, {down, across}, target) || !suits_bulk_copy(cotangents, {}, target)) return {};
  const std::int64_t groups = images.shape[1], channels = images.shape[4], filters = cotangents.shape[4];
  const std::int64_t taps = down.taps * across.taps, least = target.matrix_instruction(images.dtype, images.dtype)->m;
  const auto complete = [&](const ProductBlocking& tile) {
    const std::int64_t strip = std::min(std::gcd(tile.n, floor_pow2(tile.n)), ceil_pow2(channels));
    const bool has_one_tap = taps == 1 || ceil_div(channels, strip) % (tile.n / strip) == 0;
    return FilterGradientBlocking{tile, strip, choose_box(problem, tile.k, has_one_tap, most_work_by_tma, target),
                                  has_one_tap};
  };
  std::vector<RankedBlocking> found;
  for (std::int64_t m = least; m == least || (m < 2 * filters && m <= 4 * least); m *= 2) {
    for (const std::int64_t n : {32, 64, 96, 128, 192, 256}) {
      for (const std::int64_t k : {16, 32, 64, 128}) {
        const FilterGradientBlocking each = complete({m, n, k});
        if (each.box.empty()) continue;
        const std::int64_t strips = n / each.strip;
        add_candidates(
            {.dtype = images.dtype,
             .m = m,
             .k = k,
             .strips = std::vector(strips, each.strip),
             .left_along_k = false,
             .right_along_k = false,
             .tiles = groups * ceil_div(filters, m) * ceil_div(taps * ceil_div(channels, each.strip), strips),
             .steps = tile_count(places_of(problem), each.box),
             .operand_elements = element_count(images.shape) + element_count(cotangents.shape),
             .results = groups * filters * taps * channels},
            splits, target, found);
      }
    }
  }
  if (found.empty()) return {};
  return complete(pick(std::move(found)).blocking);
}

}  // namespace

FilterGradientBlocking choose_blocking(const FilterGradient& problem, std::int64_t splits, const Target& target) {
  if (std::optional<FilterGradientBlocking> blocking = in_boxes(problem, splits, target)) return *std::move(blocking);
  const std::int64_t matrices = problem.images.shape[1] * problem.down.taps * problem.across.taps;
  ProductSizes sizes = sizes_of(problem.places, problem.images, matrices, element_count(places_of(problem)));
  const bool is_modelled = target.hides_latency() && !compiles_slowly(target);
  sizes.splits = is_modelled ? splits : 1;
  sizes.k_run = most_gathered_rows;
  const ProductBlocking tile = is_modelled ? choose_blocking(sizes, target) : filling_the_device(sizes, target);
  return {tile, tile.n, choose_box(problem, tile.k, true, most_work_of_boxes, target)};
}

ProductBlocking choose_blocking(const ExpertGradient& problem, const Target& target) {
  const std::int64_t experts = problem.groups.shape[0];
  return filling_the_device(sizes_of(problem.x, problem.d_out, experts, ceil_div(problem.order.shape[0], experts)),
                            target);
}

}  // namespace tegula::kernels
