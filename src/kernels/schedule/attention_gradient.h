// How the launches of attention's derivative are cut into blocks and steps. In their blockings `depth` and `width` are
// the most that is taken of both `dim` and `value_dim`, and nothing is packed.
#pragma once

#include "kernels/schedule/attention.h"

namespace tegula::kernels {

/// How many of a row's `length` columns a block takes at a time, if it may take `most`.
std::int64_t columns_taken(std::int64_t length, std::int64_t most);

AttentionBlocking query_gradient_blocking(const Attention& problem, bool corrects, const Target& target);
AttentionBlocking mask_gradient_blocking(const Attention& problem, const Target& target);

/// The gradients that one launch makes.
struct KeyGradients {
  bool keys = false, values = false;
};

/// A block has `keys`, and takes `rows` a step. The splits share out the query heads of a key head, and the grid is
/// those shares, runs of keys, and runs of columns.
AttentionBlocking key_gradient_blocking(const Attention& problem, KeyGradients wanted, const Target& target);

/// Large heads leave a block room for only one accumulator, and then do better with a launch for each.
std::vector<KeyGradients> key_gradient_launches(const Attention& problem, KeyGradients wanted, const Target& target);

/// Whether finding the heads that lie far from zero costs less than correcting the gradient of all.
bool measuring_pays(const Attention& problem, const Target& target);

}  // namespace tegula::kernels
