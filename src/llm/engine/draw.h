// Random draws from rows of scores, with top-k, top-p and min-p, and with no sort of a row.
#pragma once

#include <optional>

#include "tegula/tensor.h"

namespace tegula::llm {

/// Each is float32 [rows, 1], unless it says otherwise. Tokens that tie with the last one kept are kept too.
struct DrawSettings {
  Tensor temperature;
  /// A goal that cannot be reached, such as a `top_p` of 2, keeps every token.
  std::optional<Tensor> top_k, top_p;
  /// [rows, 2]: the logarithm of `min_p`, and a factor for the noise, which is 0 to take the likeliest token.
  Tensor floor_and_noise;
  /// uint32 [rows, 2] and int32 [rows]. The noise comes from the numbers of `random::uniform(random::fold_in(key,
  /// position))`.
  Tensor keys, positions;
};

/// From float32 `scores` [rows, tokens], others whose largest in each row is a draw. It is not finite if the row's
/// largest score is not.
Tensor perturb(const Tensor& scores, const DrawSettings& settings);

}  // namespace tegula::llm
