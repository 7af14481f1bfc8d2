#include "kernels/pad.h"

#include "kernels/axes.h"

namespace tegula::kernels {

Grid pad_with_zeros(const lang::Operand& from, const lang::Operand& to) {
  const Shape extent = choose_tile(lang::target(), to.shape, lang::target().tile_elements() / 4);
  const std::vector<lang::Tile> origin = Tiling(to.shape, extent).origin(lang::block_id(0));
  store(lang::output(to), origin, load(lang::input(from), origin, extent));
  return {tile_count(to.shape, extent)};
}

}  // namespace tegula::kernels
