// The derivative of attention. Each kernel computes the weights again, a tile at a time, and each element of a gradient
// is summed by one block, so nothing is quadratic in the length and nothing is atomic.
#pragma once

#include "kernels/attention.h"

namespace tegula::kernels {

struct AttentionGradient {
  Attention forward;    ///< Its `out` is read.
  lang::Operand k, v;   ///< Those of its `strided_keys`.
  lang::Operand d_out;  ///< The cotangent of `out`.
  /// [batch, heads, `statistic_count`, queries], in the dtype of the sums. `query_gradient` writes it for the others.
  lang::Operand statistics;
  /// Where bindings are few, copies that are read instead: q, `d_out` and `out` side by side, and likewise k and v.
  std::optional<lang::Operand> joined_queries, joined_keys;
  /// `joined_keys` is what `centre_keys` wrote.
  bool centred = false;
};

/// What the derivative of softmax needs to know of a query.
enum Statistic : std::uint8_t {
  base_score,      ///< From which its scores are measured.
  inverse_total,   ///< Of its weights.
  mean_slope,      ///< The weighted mean of its weights' cotangents, which is `d_out · out`.
  sink_slope,      ///< Its share of the gradient of its head's sink, if there is one.
  weight_of_sink,  ///< In half precision, so that `refine_query_gradient` need not bind the sinks.
  statistic_count,
};

/// Among how many blocks the query heads of a key head are shared out.
std::int64_t key_gradient_splits(const Attention& problem, const Target& target);

/// The shape of what `centre_keys` writes.
Shape centred_keys_shape(const Attention& problem);

/// The shape of what `measure_offsets` writes, in float32.
Shape offsets_shape(const Attention& problem);

// The kernels, within `lang::trace`.

/// Writes k and v side by side, each column measured from the point nearest to zero in the range of its elements. The
/// derivative is a small difference of sums over both, which would lose as many digits as they lie far from zero. One
/// more row has what zero becomes, for that is the key and the value of a sink.
Grid centre_keys(const Attention& problem, const lang::Operand& centred);

/// Writes how far each run of keys, and of values, lies from zero against its spread.
Grid measure_offsets(const Attention& problem, const lang::Operand& offsets);
/// Sets the int32 `flags` [batch, key heads] of those whose `offsets` could cost more than half precision's tolerance.
/// They are a launch apart, since a loop that depends on a sum of floats is not pipelined.
Grid flag_far_heads(const Attention& problem, const lang::Operand& offsets, const lang::Operand& flags);

/// It does not go through the keys of a head that is flagged in `skipped`.
Grid query_gradient(const AttentionGradient& problem, const std::optional<lang::Operand>& skipped,
                    const lang::Operand& d_q);
/// In half precision, writes `d_q` and the statistics again for the heads with `flags`.
Grid refine_query_gradient(const AttentionGradient& problem, const lang::Operand& flags, const lang::Operand& d_q);
/// `d_k` and `d_v` have one more axis, at their start, for the splits.
Grid key_gradient(const AttentionGradient& problem, const lang::Operand& d_k, const lang::Operand& d_v);
/// `d_mask` may have extent 1 on any axis but the last, and then gets the sum along it.
Grid mask_gradient(const AttentionGradient& problem, const lang::Operand& d_mask);

}  // namespace tegula::kernels
