// The derivative of attention. Each kernel computes the weights again, a tile at a time, and each element of a gradient
// is summed by one block, so nothing is quadratic in the length and nothing is atomic.
#pragma once

#include "kernels/attention.h"

namespace tegula::kernels {

struct AttentionGradient {
  Attention forward;    ///< Its `out` is read.
  lang::Operand k, v;   ///< Those of its `strided_keys`.
  lang::Operand d_out;  ///< The cotangent of `out`.
  /// Of `statistics_shape`, in the accumulators' dtype. `query_gradient` writes it for the others.
  lang::Operand statistics;
  /// What `find_centres` wrote. Keys and values are then measured from those.
  std::optional<lang::Operand> centres;
  /// Where bindings are few, copies that are read instead: q, `d_out` and `out` side by side, and likewise k and v.
  /// Any `centres` are then one more row of those.
  std::optional<lang::Operand> joined_queries, joined_keys;
};

/// What the derivative of softmax needs to know of a query.
enum Statistic : std::uint8_t {
  base_score,     ///< From which its scores are measured.
  inverse_total,  ///< Of its weights, unless the base is so high that they add up to 1.
  mean_slope,     ///< The weighted mean of its weights' cotangents, which is `d_out · out`.
  sink_slope,     ///< Its share of the gradient of its head's sink, if there is one.
  statistic_count,
};

/// [batch, heads, `statistic_count`, queries], with the queries padded to whole vectors.
Shape statistics_shape(const Attention& problem);
/// [batch, key heads, dim + value_dim]
Shape centres_shape(const Attention& problem);
/// The shape of what `measure_offsets` writes, in float32.
Shape offsets_shape(const Attention& problem);

// The kernels, within `lang::trace`.

/// Writes an offset that most keys or values share, for each of their columns. The derivative is a small difference of
/// sums over both, which would lose as many digits as they lie far from zero.
Grid find_centres(const Attention& problem, const lang::Operand& centres);

/// Writes how far each run of keys, and of values, lies from zero against its spread. It heeds no score function.
Grid measure_offsets(const Attention& problem, const lang::Operand& offsets);
/// Sets the int32 `flags` [batch, key heads] of those whose `offsets` could cost more than half precision's tolerance.
/// They are a launch apart, since a loop that depends on a sum of floats is not pipelined.
Grid flag_far_heads(const Attention& problem, const lang::Operand& offsets, const lang::Operand& flags);

/// Writes `d_q` and the statistics. One that `corrects` takes a further product, and is right far from zero too. With
/// `flags`, it is for the heads that are flagged, and the other is for the rest.
Grid query_gradient(const AttentionGradient& problem, bool corrects, const std::optional<lang::Operand>& flags,
                    const lang::Operand& d_q);
/// Writes either or both. They have one more axis, at their start, for the blocks that share out a key's query heads.
Grid key_gradient(const AttentionGradient& problem, const std::optional<lang::Operand>& d_k,
                  const std::optional<lang::Operand>& d_v);
/// `d_mask` may have extent 1 on any axis but the last, and then gets the sum along it.
Grid mask_gradient(const AttentionGradient& problem, const lang::Operand& d_mask);

}  // namespace tegula::kernels
