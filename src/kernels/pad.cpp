#include "kernels/pad.h"

#include "kernels/axes.h"

namespace tegula::kernels {

Grid pad_with_zeros(const lang::Operand& from, const lang::Operand& to) {
  const Target& target = lang::target();
  // A copy that transposes takes squares, so that it reads runs as well as writing them.
  const bool transposes = from.strides.back() != 1 && from.strides.end()[-2] == 1;
  const Shape extent = transposes ? choose_tile(target, to.shape, 64, 2 * target.tile_elements())
                                  : choose_tile(target, to.shape, target.tile_elements() / 4);
  const std::vector<lang::Tile> origin = Tiling(to.shape, extent).origin(lang::block_id(0));
  store(lang::output(to), origin, load(lang::input(from), origin, extent));
  return {tile_count(to.shape, extent)};
}

}  // namespace tegula::kernels
