// The gradients of weights that many rows share: sums of outer products, of a row of input and one of cotangents.
// They are long and their results small, so several blocks may share each. Nothing may be empty.
#pragma once

#include "kernels/slide.h"
#include "lang/trace.h"

namespace tegula::kernels {

/// Of a convolution's weights, as [groups, filters, taps down, taps across, channels].
struct FilterGradient {
  lang::Operand images;  ///< [batch, groups, height, width, channels], on which the taps fall
  lang::Operand places;  ///< [batch, groups, places down, places across, filters]
  Slide down, across;
};

/// Of the experts of `grouped_matmul`, as [experts, k, n].
struct ExpertGradient {
  lang::Operand x;       ///< [m, k]
  lang::Operand d_out;   ///< [m * top, n]
  lang::Operand order;   ///< As in `Routes`.
  lang::Operand groups;  ///< [experts, 2]: where an expert's rows start in that order, and how many they are.
};

std::int64_t choose_splits(FilterGradient problem, Target target);
std::int64_t choose_splits(const ExpertGradient& problem, Target target);

// The kernels, within `lang::trace`. `parts` is row-major, and has an axis for the splits before those of the gradient.

Grid weight_gradient(FilterGradient problem, lang::Operand parts);
Grid weight_gradient(const ExpertGradient& problem, const lang::Operand& parts);

}  // namespace tegula::kernels
