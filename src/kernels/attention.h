#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "lang/trace.h"

namespace tegula::kernels {

/// A function that attention applies to each scaled score.
struct ScoreFunction {
  std::optional<lang::Operand> operand;  ///< [batch, heads, queries, keys]
  /// `own` is the operand's tile at the place of `scores`. A result of -inf hides a key.
  std::function<lang::Tile(const lang::Tile& scores, const std::optional<lang::Tile>& own)> apply;
  /// Its derivative. There is none if that is 1, and then softmax ignores what is added to all keys alike.
  std::function<lang::Tile(const lang::Tile& scores)> slope;
  /// It leaves a score as it is or hides it, so the scale may come after it.
  bool only_hides = false;
};

/// `cap * tanh(score / cap)`.
ScoreFunction soft_cap(double cap);
/// Bools keep a score where they are true, and floats are added to it.
ScoreFunction score_mask(const lang::Operand& mask);

/// All but the keys' length are at least 1, and `heads` is a multiple of `key_heads`.
struct Attention {
  lang::Operand q;    ///< [batch, heads, queries, dim], of a floating dtype that `k`, `v` and `out` share
  lang::Operand k;    ///< [batch, key_heads, keys, dim]
  lang::Operand v;    ///< [batch, key_heads, keys, value_dim]
  lang::Operand out;  ///< [batch, heads, queries, value_dim]
  std::vector<ScoreFunction> score_functions;  ///< In the order in which they apply.
  std::optional<lang::Operand> sinks;          ///< [batch, heads]: one more score for each query, whose value is zero
  std::optional<lang::Operand> key_length;     ///< [batch] integers, checked against `keys`
  double scale = 1;
  /// How many keys a query sees before and after the one it is aligned with. Causal attention has `right` 0.
  std::optional<std::int64_t> left, right;
  /// Where keys are split, what each split found: of `partial_attention_shape`, in the dtype of the sums.
  std::optional<lang::Operand> partial;
};

/// The shape of `Attention::partial`, if the keys are to be split.
std::optional<Shape> partial_attention_shape(const Attention& problem, const Target& target);

/// Records flash attention, within `lang::trace`. It writes `partial` if there is one, and otherwise `out`.
Grid attention(const Attention& problem);
/// Records the kernel that makes `out` of `partial`.
Grid merge_attention(const Attention& problem);

}  // namespace tegula::kernels
