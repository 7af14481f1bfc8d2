// How a convolution is cut into tiles.
#pragma once

#include <utility>

#include "core/extent.h"
#include "kernels/convolution.h"

namespace tegula::kernels {

/// Fewer than this make too short a step of a product.
inline constexpr std::int64_t enough_channels = 16;

/// A block sums a tile of places by filters.
struct ConvolutionBlocking {
  /// [batch, height, width]. A transposed convolution has these places in each phase of its stride.
  Shape places;
  Shape phases;
  /// Whether a tile's places are a run within one row, or the `box` of [images, height, width], both of which TMA
  /// can load. Otherwise they are any that follow each other in the batch, and are gathered.
  bool in_runs = false;
  Shape box;
  /// Whether filters are the rows of the sums, as suits a result with adjacent places, and weights with adjacent
  /// channels.
  bool filters_first = false;
  std::int64_t tile_places = 1, tile_filters = 1, tile_channels = 1;
  lang::Hints hints;
  std::int64_t splits = 1;

  /// The array that the blocks' places cover, and a block's tile of it. The phases come last, to meet in cache.
  std::pair<Shape, Shape> space(bool transposed) const {
    Shape shape = in_runs || !box.empty() ? places : Shape{element_count(places)};
    Shape extent = box.empty() ? Shape{tile_places} : box;
    if (transposed) {
      shape.insert(shape.end(), phases.begin(), phases.end());
      extent.insert(extent.end(), {1, 1});
    }
    return {shape, extent};
  }
};

/// With `problem.splits` of 0, it chooses those too.
ConvolutionBlocking choose_blocking(const Convolution& problem, const Target& target);

/// Whether it is faster if the padding across is already in `x`, for a group's `channels`.
bool prefers_padded_rows(const Sweep& sweep, std::int64_t channels, std::int64_t groups);

/// Whether it is faster on `x` with its places adjacent, `width` to a row, and weights with their channels adjacent.
bool prefers_channels_first(const Sweep& sweep, std::int64_t channels, std::int64_t width, const Target& target);

/// Whether groups of so many channels and filters are faster as a stencil than as products.
bool prefers_stencil(std::int64_t channels, std::int64_t filters);

/// Of one group, but for `groups`.
struct ConvolutionSizes {
  Shape places;  ///< [batch, height, width]
  std::int64_t groups = 1, taps = 1, channels = 1, filters = 1;
  Dtype dtype = float32;
};

/// How many groups are fastest as one, with their weights along its diagonal. It divides their number.
std::int64_t choose_merged_groups(const ConvolutionSizes& sizes, const Target& target);

}  // namespace tegula::kernels
