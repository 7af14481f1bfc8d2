// The tiles and the passes of a sort.
#pragma once

#include <cstdint>
#include <vector>

#include "kernels/sort.h"

namespace tegula::kernels {

/// The longest row that `sort_tiles` takes whole, and the tile of the passes by digit.
std::int64_t tile_length(const Sort& sort, const Target& target);

struct SortBlocking {
  Shape extent;
  lang::Hints hints;
};
/// Of `sort_tiles`.
SortBlocking choose_tile_blocking(const Sort& sort, const Target& target);
/// Of a pass by digit.
lang::Hints choose_pass_hints(const Sort& sort, const Target& target);

/// From the lowest.
std::vector<Digit> choose_digits(const Sort& sort, const Target& target);

/// Where only the first `kept` of each sorted row are wanted, and that pays: the length of the runs to cut a row into,
/// so as to sort only those that lead. Otherwise 0.
std::int64_t choose_selection_run(const Sort& sort, std::int64_t kept, const Target& target);

}  // namespace tegula::kernels
