// What one tap of a window sees from a box of places, as a matrix of places by channels.
#pragma once

#include <vector>

#include "kernels/slide.h"
#include "lang/trace.h"

namespace tegula::kernels {

/// Whether TMA can bring rows of so many channels to a matrix unit.
bool suits_bulk_copy(std::int64_t channels, Dtype dtype, const Target& target);
/// Whether it can load such patches of `images`, [batch, groups, height, width, channels].
bool suits_bulk_copy(const lang::Operand& images, const Sweep& sweep, const Target& target);

/// For each place of a `box` of [images, height, width], how far it lies from the first along `axis`. As a column.
lang::Tile places_in_box(const Shape& box, int axis);

/// Make it within `lang::trace`, and outside control flow.
class Patches {
 public:
  Patches(const lang::Operand& images, const Sweep& sweep, Shape box);

  /// `origin` is what the box's first place sees. Beyond the edges there are zeros.
  lang::Tile operator()(const std::vector<lang::Tile>& origin, std::int64_t channels) const;

 private:
  lang::Operand by_phase(lang::Operand images);

  Shape box_;
  std::int64_t stride_down_, stride_across_;
  bool in_bulk_;
  /// Where the view has an axis of phases in place of the groups: how far along it the next group, row and column lie.
  std::vector<lang::Tile> phase_steps_;
  lang::View view_;
};

}  // namespace tegula::kernels
